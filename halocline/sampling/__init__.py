"""Select frames to label, and write them with draft boxes."""
