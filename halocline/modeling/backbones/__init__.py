"""Backbones: networks that return feature maps by stride."""
