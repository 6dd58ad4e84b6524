"""How many of DeepSpeed's own fixes `compare FIX FIX^` finds. docs/figures.md has the method.

The tables are model-labelled. In fixes.tsv, the commits that begin with 8 to f have had their one blind score, but for
those that need a GPU. Those, and blind.tsv, are to be scored once and not studied before. blind.tsv has the fixes to
training from v0.14.4 to February 2025, chosen by their messages alone, less four that a defect's record was made from.
"""
