"""Boxes, padded batches, and the image, box and detection tables."""
