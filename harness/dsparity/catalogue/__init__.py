"""Which scenarios exist, one file a family. Data only."""
