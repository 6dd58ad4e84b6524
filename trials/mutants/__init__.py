"""How many random one-line changes to DeepSpeed the standard suite notices. docs/detection.md has the method."""
