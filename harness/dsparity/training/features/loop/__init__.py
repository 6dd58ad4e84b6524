"""What a training script does around the engine's forward, backward and step."""
