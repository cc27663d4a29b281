"""Annotation readers, the image and box tables, decoding and the demo scenes."""
