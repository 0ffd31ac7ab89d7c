"""Training configurations and the presets."""
