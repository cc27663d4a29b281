"""The public functions that read the tables of `ingest`. docs/data.md describes the columns."""

from halocline.structures.tables import Split, read_classes, read_images, read_split

__all__ = ["Split", "read_classes", "read_images", "read_split"]
