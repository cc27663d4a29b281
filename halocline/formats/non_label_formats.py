"""Formats that give no labels. They are registered so that a file of one is named for what it is."""

import re
from collections.abc import Iterator
from typing import ClassVar

from halocline.formats.base import Exclusion, ListFormat, Record
from halocline.formats.csv_rows import TABLE_SUFFIXES, find_header
from halocline.formats.megadetector import is_megadetector
from halocline.registry import register_format

_SCORE_FIX = "`halocline score` compares it with labels. To train on it, correct it in a labelling tool and export that"


class NonLabelFormat(ListFormat):
    exclusion: ClassVar[Exclusion]

    def explain_exclusion(self) -> Exclusion:
        return self.exclusion

    def read(self) -> Iterator[Record]:
        raise self.build_error(*self.exclusion)


@register_format("eventmeasure")
class EventMeasure(NonLabelFormat):
    title = "EventMeasure"
    suffixes = TABLE_SUFFIXES
    order = 92  # a table with an OpCode and boxes is a CSV file
    exclusion = Exclusion(
        "is an EventMeasure table of points on video frames, which have no extent and so give no box",
        "`halocline score` compares its counts with those of `halocline predict`. To train, draw boxes",
    )

    def detect(self) -> bool:
        return bool(find_header(self.head, _is_eventmeasure_header)[0])


@register_format("megadetector")
class MegaDetector(NonLabelFormat):
    title = "MegaDetector"
    suffixes = (".json",)
    order = 70
    exclusion = Exclusion("holds a detector's results, in MegaDetector's format", _SCORE_FIX)

    def detect(self) -> bool:
        # COCO that was converted from it may keep these keys, but names its images by `file_name`.
        return is_megadetector(self.index, self.file) and '"file_name"' not in self.head


@register_format("coco-results")
class CocoResults(NonLabelFormat):
    title = "COCO results"
    suffixes = (".json",)
    order = 85
    exclusion = Exclusion("holds a detector's results, as a COCO result list", _SCORE_FIX)

    def detect(self) -> bool:
        return bool(re.match(r"\s*\[", self.head)) and '"image_id"' in self.head and '"score"' in self.head


def _is_eventmeasure_header(header: list[str]) -> bool:
    """Tables of points have a `Frame`, and those of lengths and 3D points one per camera."""
    return {"imagecol", "imagerow"} <= set(header) or ("opcode" in header and bool({"frame", "frameleft"} & {*header}))
