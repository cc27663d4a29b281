"""A named set of images with their labels."""

from abc import ABC, abstractmethod

from halocline.formats.file_index import FileIndex
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem


class Domain(ABC):
    """A set of images that params.yaml can name. Paths are POSIX and relative to `index.root`."""

    index: FileIndex
    kind: str
    name: str  # users may give any trailing part of it
    address: str  # a name that no other domain has
    aliases: tuple[str, ...] = ()  # further names, none of them primary
    requires_all_labels = True  # if False, an image without labels is left out and is no error
    lists_empty_images = True  # False where an image belongs to the domain only through its boxes
    has_primary_name = True  # if False, `name` selects it only where no primary name matches
    is_directory_alias = False  # True for a key that points to a directory, which may be missing

    @abstractmethod
    def list_images(self) -> list[str]:
        """Return the images. A frame of a video is named `VIDEO#INDEX`."""

    @abstractmethod
    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        """Return the labels of each of `images` that has some. The default is all images of the domain."""

    def supersedes(self, directory: "Domain") -> bool:
        """Tell whether a name that this domain shares with `directory` means this domain."""
        return False
