"""The emulated GPU, and the check that streams are ordered, which runs on it and on CUDA."""
