"""Find the run's images and videos, also after they have moved, and encode their frames for the page."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from PIL import Image

from halocline.counting.inputs import compute_content_fingerprint
from halocline.counting.manifest import STORE_NAME, InputRecord
from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.media.image_source import LazyImage
from halocline.media.images import load_image
from halocline.media.video_seeking import read_frame_at

LOCATIONS_PATH = Path(STORE_NAME, "locations.json")
MAX_FRAME_SIDE = 4096
JPEG_QUALITY = 92


class MissingMediaError(HaloclineError):
    """An input that is not where `predict` read it."""


class MediaLocator:
    """Maps inputs to files. It returns a file only if its content is the input's, so no other file can be served."""

    def __init__(self, results_directory: Path) -> None:
        self._path = results_directory / LOCATIONS_PATH
        self._locations = self._read_locations()

    def find_file(self, record: InputRecord) -> Path:
        if not record.path:
            raise HaloclineError(
                f"The location of {record.name} is unknown, because Halocline 0.2.0 wrote these results. "
                "Run `halocline predict` on it again."
            )
        for location in (record.path, self._locations.get(record.fingerprint)):
            if location and _read_fingerprint(Path(location)) == record.fingerprint:
                return Path(location)
        cause = "has changed since it was analysed" if os.path.lexists(record.path) else "has moved or is not connected"
        raise MissingMediaError(f"{record.path} {cause}.")

    def search_files(self, location: Path, records: Iterable[InputRecord]) -> tuple[int, int]:
        """Look for the missing inputs in the directory `location`, or beside the file `location`, under any name.

        Returns how many were found, and how many are still missing. The new locations are saved.
        """
        if not os.path.exists(location):  # noqa: PTH110  (Path.exists raises where a directory cannot be entered)
            raise HaloclineError(f"{location}: no such file or directory. Check the name.")
        missing = {record.fingerprint: record for record in records if record.byte_count and self._is_missing(record)}
        byte_counts = {record.byte_count for record in missing.values()}
        found: dict[str, str] = {}
        for path in _walk_files(location.absolute() if location.is_dir() else location.absolute().parent):
            if len(found) == len(missing):
                break
            with suppress(OSError):
                if path.stat().st_size in byte_counts and (fingerprint := _read_fingerprint(path)) in missing:
                    found[str(fingerprint)] = str(path)
        self._locations |= self._read_locations() | found
        with suppress(OSError):  # In a read-only directory they last until the server stops.
            write_atomic(self._path, json.dumps(self._locations).encode())
        return len(found), len(missing) - len(found)

    def _is_missing(self, record: InputRecord) -> bool:
        try:
            self.find_file(record)
        except MissingMediaError:
            return True
        return False

    def _read_locations(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}  # The page then asks for the location again.


def open_frame(path: Path, is_video: bool, number: int, seconds: float, size: tuple[int, int]) -> LazyImage:
    """Open a frame of the store: of a video, a page of an image file, or with a negative `number` a whole image."""
    if is_video:
        return read_frame_at(path, number, seconds)
    return LazyImage(size, lambda requested_size: load_image(path, requested_size, max(0, number)))


def encode_jpeg(image: LazyImage, max_side: int = MAX_FRAME_SIDE) -> bytes:
    scale = min(1, max_side / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    Image.fromarray(image.load((width, height))).save(jpeg := BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return jpeg.getvalue()


def _read_fingerprint(path: Path) -> str | None:
    try:
        return compute_content_fingerprint(path) if path.is_file() else None
    except OSError:
        return None


def _walk_files(directory: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(directory):
        yield from (Path(parent, name) for name in names)
