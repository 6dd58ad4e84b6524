"""The dsparity command."""
