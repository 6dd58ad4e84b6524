"""Records across commits."""
