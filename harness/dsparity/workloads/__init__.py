"""What a rank does: models, batches, engines, loops, and proofs that the path ran."""
