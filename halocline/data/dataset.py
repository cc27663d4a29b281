"""A data set as the parameters describe it: its directories, the project's split files and the renaming of classes."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from halocline.config.data import UNSET_TARGET_ROOT, Data
from halocline.data.catalog import Catalog
from halocline.data.classes import Renaming
from halocline.data.split_file import SplitFile
from halocline.data.video_frames import FrameStore
from halocline.errors import HaloclineError
from halocline.formats.composite import Union
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex, normalise_name


class DataSet:
    """Lists the files once.

    Args:
        root: The data set's directory.
        splits: The directory of split files.
        rename: Pairs of an old class name and a new one, or None to drop the class.
        tolerant: Whether an unreadable file becomes a problem instead of an error.
        target_root: The directory of the adapt and test domains, if it is not `root`.
        unlabelled_as_empty: Whether an image without labels, beside labelled ones, has no objects.
    """

    def __init__(
        self,
        root: Path,
        splits: Path | None = None,
        rename: Iterable[Sequence[str | None]] = (),
        tolerant: bool = False,
        target_root: Path | None = None,
        unlabelled_as_empty: bool = False,
    ) -> None:
        self.index = FileIndex(root, tolerant, unlabelled_as_empty=unlabelled_as_empty)
        self.catalog = self.target_catalog = Catalog(self.index)
        if target_root and target_root.resolve() != root.resolve():
            # A relative path starts from where the root really is, as `..` does after a symlink.
            prefix = (
                target_root if target_root.is_absolute() else os.path.relpath(target_root.resolve(), root.resolve())
            )
            target_index = FileIndex(
                target_root, tolerant, "data.target_root", Path(prefix).as_posix(), unlabelled_as_empty
            )
            self.target_catalog = Catalog(target_index, self.index)
        self.renaming = Renaming(rename)
        self.frames = FrameStore()
        self._split_index = FileIndex(splits, key="data.splits") if splits and splits.is_dir() else None
        split_files = self._split_index.list_files(".csv") if self._split_index else []
        self._split_files = {file[: -len(".csv")]: file for file in split_files}

    @classmethod
    def from_params(cls, params: Data, project_directory: Path = Path(), tolerant: bool = False) -> Self:
        """Open the data set of the project in `project_directory`, whose `data` section is `params`."""
        target_root = None if Path(params.target_root) == Path(UNSET_TARGET_ROOT) else Path(params.target_root)
        return cls(
            project_directory / params.root,
            project_directory / params.splits,
            params.rename,
            tolerant,
            target_root and project_directory / target_root,
            params.unlabelled_as_empty,
        )

    def find_domain(self, name: str, key: str, images_only: bool = False) -> Domain:
        """Return the domain that the parameter `key` names. See `Catalog.find_domain` for `images_only`.

        `root:` or `target:` before the name chooses the directory, and `a+b` joins domains.
        """
        catalog = self.target_catalog if key in ("data.adapt", "data.test") else self.catalog
        prefix, _, rest = name.partition(":")
        if rest and prefix in ("root", "target"):
            catalog = self.target_catalog if prefix == "target" else self.catalog
            name = rest
        try:
            return self._find_single_domain(catalog, name, key, images_only)
        except HaloclineError:
            parts = name.split("+")
            if len(parts) < 2 or not all(parts):
                raise
        return Union(name, [self._find_single_domain(catalog, part, key, images_only) for part in parts])

    def locate_image(self, path: str) -> Path:
        """Return the file of a `path` in the tables that `read_tables` returned, which may name a video frame."""
        return self.frames.files.get(path) or self.index.root / path

    def _find_single_domain(self, catalog: Catalog, name: str, key: str, images_only: bool) -> Domain:
        """A split file takes precedence over a domain of the data set with the same name."""
        for split_name, file in self._split_files.items():
            if self._split_index and normalise_name(split_name) == normalise_name(name.strip()):
                return SplitFile(self._split_index, file, catalog)
        return catalog.find_domain(name, key, list(self._split_files), images_only)
