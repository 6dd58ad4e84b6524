"""Expert, tensor, pipeline and sequence parallelism."""
