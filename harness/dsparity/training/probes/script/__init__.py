"""A user's own training script, run unchanged for a few steps and replayed on a plain copy of its model."""
