"""Image and video decoding, and drawing."""
