"""How many of DeepSpeed's own fixes `compare FIX FIX^` finds. docs/figures.md has the method.

The tables are model-labelled, by the commits' messages alone.

| table | holds |
|---|---|
| fixes.tsv | fixes since March 2025 |
| blind.tsv | fixes from v0.14.4 to February 2025, less four that a defect's record was made from |
| scores.tsv | the one blind score: the scenario that found each fix, of those that were run |
| picks.tsv | scenarios that show a fix, which the standard suite keeps |
| quiet.tsv | commits that fix nothing |

Those of blind.tsv were scored by dsparity at 829c075. The fixes from 8 to f that need a GPU were scored at 92d074e,
less three races that the stream check was built on, and two faults of the scheduler that had records already.
"""
