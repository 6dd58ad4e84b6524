"""Checks that DeepSpeed trains the same model as plain PyTorch.

The public surface is the `dsparity` command, its JSON, the `DSPARITY_*` settings and the stored results.
Every module in this package is internal.
"""
