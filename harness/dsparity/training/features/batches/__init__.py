"""Batches, their labels, and how a step accumulates them."""
