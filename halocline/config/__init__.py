"""The schema of params.yaml, its validation and presets. Nothing here imports torch."""
