"""Extract the labelled frames of videos to a temporary directory."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from halocline.errors import HaloclineError
from halocline.media.video import read_selected_frames

_JPEG_QUALITY = 95


class FrameStore:
    """JPEG files of video frames by name. Those that are not exported are deleted with the store.

    They are written below `parent_directory`, or below the system's temporary directory if that is None.
    """

    def __init__(self, parent_directory: Path | None = None) -> None:
        self.parent_directory = parent_directory
        self.files: dict[str, Path] = {}
        self._directory: TemporaryDirectory | None = None

    def extract_frames(self, video: Path, names: Mapping[int, str]) -> None:
        """Store the frames with the indices in `names`. Raise VideoError, after those before it, if one is missing."""
        for frame in read_selected_frames(video, [index for index, name in names.items() if name not in self.files]):
            image = Image.fromarray(frame.image.load(frame.image.size))
            try:
                path = self._get_directory() / f"{len(self.files)}.jpg"
                image.save(path, quality=_JPEG_QUALITY, subsampling=0)
            except OSError as error:
                raise HaloclineError(f"Cannot write the frames of {video}: {error}. Free some disk space.") from error
            self.files[names[frame.number]] = path

    def export_frames(self, destinations: Iterable[tuple[str, Path]]) -> None:
        """Move each named frame to its destination, and delete the rest. A frame may have several destinations."""
        exported = set()
        for name, destination in destinations:
            destination.parent.mkdir(parents=True, exist_ok=True)
            if name not in exported:
                self.files[name] = Path(shutil.move(self.files[name], destination))
                exported.add(name)
            elif destination != self.files[name]:
                shutil.copyfile(self.files[name], destination)
        self.close()

    def close(self) -> None:
        if self._directory:
            self._directory.cleanup()
        self._directory = None
        self.files.clear()

    def _get_directory(self) -> Path:
        if self._directory is None:
            if self.parent_directory:
                self.parent_directory.mkdir(parents=True, exist_ok=True)
            self._directory = TemporaryDirectory(prefix=".halocline-frames-", dir=self.parent_directory)
        return Path(self._directory.name).absolute()
