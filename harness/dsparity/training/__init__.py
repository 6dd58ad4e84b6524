"""The parts of a training: models, loops and features; and probes, which try a part of DeepSpeed by itself."""
