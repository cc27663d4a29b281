"""Cityscapes and Foggy Cityscapes, which have instance masks in place of boxes."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from halocline.formats.base import Format
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex
from halocline.formats.labels import Box, Labels
from halocline.media.images import load_instance_mask
from halocline.registry import register_format
from halocline.runtime.prefetch import prefetch
from halocline.structures.problems import Problem

CLASSES = {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"}
_IMAGE = re.compile(
    r"(?:^|/)(?P<split>[^/]+)/[^/]+/(?P<scene>[^/]+)_leftImg8bit(?:_foggy_beta_(?P<beta>[\d.]+))?\.png$"
)
_MASK = re.compile(r"([^/]+)_gtFine_instanceIds\.png$")
_DENSEST_FOG = "0.02"


@register_format("cityscapes")
class Cityscapes(Format):
    title = "Cityscapes"
    auxiliary_suffixes = ("_gtFine_polygons.json", "_gtCoarse_polygons.json")

    @classmethod
    def find_domains(cls, index: FileIndex, source_index: FileIndex) -> list[Domain]:
        """Return `cityscapes_val`, `foggy_val` (the densest fog), `foggy_val_0.01`, and likewise for each split."""
        splits: dict[str, dict[str, str]] = defaultdict(dict)
        for image in index.list_files(".png"):
            if match := _IMAGE.search(image):
                density = "" if match["beta"] in (None, _DENSEST_FOG) else f"_{match['beta']}"
                splits[f"{'foggy' if match['beta'] else 'cityscapes'}_{match['split']}{density}"][image] = match[
                    "scene"
                ]
        return [CityscapesSplit(index, name, scenes, source_index) for name, scenes in splits.items()]


class CityscapesSplit(Domain):
    """`scenes` maps images to scene ids. Foggy images share the masks of clear ones, which may be in `source_index`."""

    kind = "Cityscapes split"
    has_primary_name = False

    def __init__(self, index: FileIndex, name: str, scenes: dict[str, str], source_index: FileIndex) -> None:
        self.index = index
        self.name = name
        self.address = f"cityscapes:{name}"
        self.scenes = scenes
        self.source_index = source_index

    def list_images(self) -> list[str]:
        if len(set(self.scenes.values())) < len(self.scenes):
            fix = "Keep one, or choose a directory further in"
            raise self.index.build_error("", f"holds several copies of {self.name}", fix)
        return list(self.scenes)

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        masks = {
            match[1]: (index, file)
            for index in (self.source_index, self.index)
            for file in index.list_files(".png")
            if (match := _MASK.search(file))
        }

        def read_image(image: str) -> tuple[dict[str, Labels], list[Problem]]:
            own_problems: list[Problem] = []
            with self.index.collect_errors(own_problems, "file not read"):
                return {image: self._read_mask(*masks[self.scenes[image]])}, []
            return {}, own_problems

        labels: dict[str, Labels] = {}
        with_masks = [image for image in (self.scenes if images is None else images) if self.scenes[image] in masks]
        for image_labels, image_problems in prefetch(read_image, with_masks):
            labels |= image_labels
            problems += image_problems
        return labels

    def _read_mask(self, index: FileIndex, file: str) -> Labels:
        ids = index.decode_file(file, load_instance_mask)
        if index is not self.index:
            file = Path(os.path.relpath(index.root.resolve() / file, self.index.root.resolve())).as_posix()
        return Labels(file, _compute_boxes(ids), (ids.shape[1], ids.shape[0]))


def _compute_boxes(ids: np.ndarray) -> list[Box]:
    """Return the tight box of each id: 1000 × class + instance, or the class alone for a crowd, which is one box."""
    is_run_start = np.ones(ids.shape, bool)
    is_run_start[:, 1:] = ids[:, 1:] != ids[:, :-1]
    starts = np.flatnonzero(is_run_start)
    y, x1 = np.divmod(starts, ids.shape[1])
    runs = pd.DataFrame({"x1": x1, "y": y, "x2": x1 + np.diff(starts, append=ids.size)}).groupby(ids.flat[starts])
    low = runs.min()
    high = runs.max()
    return [
        Box(name, float(left), float(top), float(right), float(bottom))
        for id, left, top, right, bottom in zip(low.index, low.x1, low.y, high.x2, high.y + 1, strict=True)
        if (name := CLASSES.get(id if id < 1000 else id // 1000))
    ]
