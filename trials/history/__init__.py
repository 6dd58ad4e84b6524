"""How many of DeepSpeed's own fixes `compare FIX FIX^` finds. docs/detection.md has the method.

fixes.tsv is model-labelled. Learn only from the commits that begin with 0 to 7: the rest are scored once.
"""
