"""How many of DeepSpeed's own fixes `compare FIX FIX^` finds. docs/figures.md has the method.

The tables are model-labelled, by the commits' messages alone.

| table | holds |
|---|---|
| fixes.tsv | fixes since March 2025. Those from 8 to f that need a GPU are to be scored once, and not studied before |
| blind.tsv | fixes from v0.14.4 to February 2025, less four that a defect's record was made from |
| scores.tsv | their one blind score, by dsparity at 829c075: the scenario that found each, of those that were run |
| picks.tsv | scenarios that show a fix, which the standard suite keeps |
| quiet.tsv | commits that fix nothing |
"""
