"""The models, each with its seeded weights, its batches and its loss."""
