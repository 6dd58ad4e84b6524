"""From a record's evidence, and what is expected of its DeepSpeed, to its status."""
