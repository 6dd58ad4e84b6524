"""ZeRO's stages, options and offload."""
