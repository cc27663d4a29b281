"""Write COCO: `annotations/instances_SUBSET.json`, with file names relative to `images/SUBSET`."""

import pandas as pd

from halocline.formats.coco_writer import open_coco_writer
from halocline.formats.writers.base import Subset, Writer


class CocoDatasetWriter(Writer):
    features = frozenset({"crowd", "difficult", "track", "empty image"})

    def write_subset(self, subset: Subset) -> None:
        rows = [(image.name, *image.size) for image in subset.images]
        images = pd.DataFrame(rows, columns=["file_name", "width", "height"])
        with (
            self.create_binary_file(f"annotations/instances_{subset.name}.json") as file,
            open_coco_writer(file, self.classes, {"description": subset.name}, self.output_directory) as writer,
        ):
            writer.write(images, self.build_box_table(subset))
