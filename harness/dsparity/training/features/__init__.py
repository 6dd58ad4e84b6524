"""What a training may have beyond its model and loop, by topic. `spec.py` says what a feature is."""
