"""The detector: backbones, architectures, registered layers and the model file."""
