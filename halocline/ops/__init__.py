"""CPU kernels, RoIAlign and NMS."""
