"""Write YOLO in Ultralytics' layout: `data.yaml`, `images/SUBSET` and `labels/SUBSET`."""

from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

from halocline.formats.labels import Box
from halocline.formats.writers.base import Subset, Writer


class YoloWriter(Writer):
    features = frozenset({"empty image"})

    def round_box(self, box: Box, size: tuple[int, int]) -> Box:
        return box

    def write_subset(self, subset: Subset) -> None:
        for image in subset.images:
            width, height = image.size
            with self.create_text_file(f"labels/{subset.name}/{image.stem}.txt") as file:
                for box in image.boxes:
                    centre = f"{(box.x1 + box.x2) / 2 / width:.8f} {(box.y1 + box.y2) / 2 / height:.8f}"
                    size = f"{(box.x2 - box.x1) / width:.8f} {(box.y2 - box.y1) / height:.8f}"
                    file.write(f"{self.label_by_name[box.name]} {centre} {size}\n")

    def write_metadata(self, subsets: Sequence[Subset]) -> None:
        """Each subset has a key with its name. `train`, `val` and `test` also list the subsets with that role."""
        settings: dict[str, Any] = {}
        for role in ("train", "val", "test"):
            if directories := [self.get_image_directory(each.name) for each in subsets if each.role == role]:
                settings[role] = directories if len(directories) > 1 else directories[0]
        for subset in subsets:
            settings.setdefault(subset.name, self.get_image_directory(subset.name))
        if missing_keys := [key for key in ("train", "val") if key not in settings]:
            self.notes.append(
                f"data.yaml has no {' or '.join(missing_keys)} key, because no subset has that role. Ultralytics "
                "requires both train and val."
            )
        yaml = YAML(typ="safe", pure=True)
        yaml.version = (1, 1)  # quotes names such as `no`, which PyYAML would read as a boolean
        yaml.default_flow_style = False
        with self.create_text_file("data.yaml") as file:
            yaml.dump({**settings, "names": dict(enumerate(self.classes))}, file)
