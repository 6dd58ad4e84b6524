"""How many random one-line changes to DeepSpeed the standard suite notices. docs/figures.md has the method."""
