"""Layers that a method adds to the saved model."""
