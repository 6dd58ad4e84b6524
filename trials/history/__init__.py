"""How many of DeepSpeed's own fixes `compare FIX FIX^` finds. docs/figures.md has the method.

fixes.tsv and picks.tsv are model-labelled. The commits that begin with 8 to f have had their one blind score.
"""
