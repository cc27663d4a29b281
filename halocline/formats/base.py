"""The interface of an annotation format.

One file adds a format. In a project, put it in `plugins/`:

    @register_format("boxes-jsonl")
    class JsonLines(ListFormat):
        title = "JSON Lines"
        suffixes = (".jsonl",)

        def detect(self) -> bool:
            return '"box"' in self.head

        def read(self) -> Iterator[Record]:
            for _, line in self.index.read_lines(self.file):
                row = json.loads(line)
                yield Record(row["image"], [Box(row["class"], *row["box"])])
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, TypeVar

from halocline.errors import FileError
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex
from halocline.formats.labels import Box, Labels
from halocline.formats.writers.base import Writer
from halocline.registry import FORMATS
from halocline.structures.problems import Problem

EXPORT_AGAIN = "Correct it or export it again"
UnlistedPolicy = Literal["unlabelled", "empty if rare", "empty"]


class Exclusion(NamedTuple):
    """Why a file of a known format is not taken for labels."""

    cause: str
    fix: str


DETECTOR_RESULTS = Exclusion("holds a detector's results", "If a person has checked them, name the file as the domain")


@dataclass(frozen=True)
class Record:
    """What a file says about one image. Unless the format `lists_empty_images`, an image may have several records."""

    path: str  # as the file gives it, possibly for another machine
    boxes: Sequence[Box] = ()
    size: tuple[float, float] | None = None  # the (width, height) that the file states
    other_shapes: Sequence[str] = ()  # objects without an extent, such as "fish point"
    clip: str = ""  # equal for the images of one sequence; the frames of a video need none
    alternative_path: str = ""  # tried for all images if those of `path` are missing
    is_located: bool = False  # `path` is already a path of the index, or a frame name from `format_frame_name`


class Format:
    """A reader of one file. A format that only defines domains subclasses this class directly."""

    title: ClassVar[str] = "label"  # its name in messages
    suffixes: ClassVar[tuple[str, ...]] = ()  # in lower case; `detect` is called only for these
    order: ClassVar[int] = 50  # formats are detected in ascending order
    unlisted_images: ClassVar[UnlistedPolicy] = "unlabelled"  # what a directory's images without labels are
    is_editor_format: ClassVar[bool] = False  # people correct boxes in it, so it overrides an older, other export
    auxiliary_suffixes: ClassVar[tuple[str, ...]] = ()  # endings of file names that accompany the labels
    writer: ClassVar[type[Writer] | None] = None  # makes it a target of `halocline convert`

    def __init__(self, index: FileIndex, file: str, head: str | None = None) -> None:
        self.index = index
        self.file = file
        if head is not None:
            self.head = head

    @cached_property
    def head(self) -> str:
        """The first 32 kB of the file."""
        return self.index.read_head(self.file)

    def detect(self) -> bool:
        """Tell from `head` whether the file is in this format."""
        return False

    def build_error(self, cause: str, fix: str = EXPORT_AGAIN) -> FileError:
        return self.index.build_error(self.file, cause, fix)

    @classmethod
    def find_domains(cls, index: FileIndex, source_index: FileIndex) -> Iterable[Domain]:
        """Return the splits that the format declares. `source_index` is data.root, where `index` may be the target."""
        return ()

    @classmethod
    def open_image_list(cls, index: FileIndex, file: str) -> Domain | None:
        """Return the domain that `file` defines if a parameter names it and no format detects labels in it."""
        return None


class ListFormat(Format, ABC):
    """One file labels many images."""

    lists_empty_images: ClassVar[bool] = False  # each image has exactly one record, even if it has no objects
    has_generated_name: ClassVar[bool] = False  # the tool names the file, so its name says nothing of the images
    has_primary_name: ClassVar[bool] = False  # see `Domain.has_primary_name`

    @cached_property
    def problems(self) -> list[Problem]:
        """Defects that `read` worked around."""
        return []

    @abstractmethod
    def read(self) -> Iterable[Record]:
        """Yield the records. Raise `build_error(...)` or ValueError if the file is invalid."""

    def read_image_list(self) -> Iterable[Record]:
        """Yield a record per image. Called if `read` fails or yields nothing, for a domain without labels."""
        return self.read()

    def explain_exclusion(self) -> Exclusion | None:
        """Return why the file is read only if it is named as a domain, such as DETECTOR_RESULTS, or None."""
        return None


class SidecarFormat(Format, ABC):
    """Each image has a label file with the same stem."""

    is_editor_format = True

    @abstractmethod
    def read(self, image: str) -> Labels:
        """Return the labels of `image`. Raise `build_error(...)` or ValueError if the file is invalid."""


FormatType = TypeVar("FormatType", bound=Format)


def list_formats(base: type[FormatType], suffix: str | None = None) -> list[type[FormatType]]:
    """Return the registered subclasses of `base` in detection order, or only those for files with `suffix`."""
    formats = [FORMATS.load(name) for name in sorted(FORMATS.entries)]
    formats = [each for each in formats if issubclass(each, base) and (suffix is None or suffix in each.suffixes)]
    return sorted(formats, key=lambda each: each.order)
