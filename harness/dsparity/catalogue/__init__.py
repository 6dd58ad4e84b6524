"""Which scenarios exist, one file a family, and DeepSpeed's known defects. Data only."""
