"""DeepSpeed at a version: fetching it, loading it, its native ops, and every difference between versions."""
