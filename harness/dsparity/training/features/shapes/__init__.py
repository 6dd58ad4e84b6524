"""Models that are unusual in their parameters or layers."""
