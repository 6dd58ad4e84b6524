"""Reads a live engine. This is the one package that knows where DeepSpeed keeps its state."""
