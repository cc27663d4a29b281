"""Decode and hash each image of a data set once."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from halocline.data.video_frames import FrameStore
from halocline.formats.file_index import FileIndex
from halocline.io.hashing import hash_file
from halocline.media.images import ImageInfo, read_orientation
from halocline.runtime.prefetch import prefetch
from halocline.structures.problems import Problem
from halocline.structures.tables import parse_frame_name

ImageCheck = Callable[[Path], tuple[int, int]]


class VerifiedImage(NamedTuple):
    info: ImageInfo
    sha256: str


def verify_images(
    locations: Mapping[str, tuple[FileIndex, str]], frames: FrameStore, check: ImageCheck, problems: list[Problem]
) -> dict[str, VerifiedImage]:
    """Return the images that can be decoded. `locations` maps each table path to its index and its path there.

    Video frames are extracted to `frames` first. Decoding and hashing release the GIL, so threads suffice.
    """
    _extract_frames(locations, frames, problems)

    def verify_file(file: Path) -> VerifiedImage:
        return VerifiedImage(ImageInfo(check(file), read_orientation(file)), hash_file(file))

    def verify_image(path: str) -> VerifiedImage | Problem:
        index, image = locations[path]
        errors: list[Problem] = []
        with index.collect_errors(errors, "image left out"):
            if not image.isprintable() and image != image.encode(errors="replace").decode():
                raise index.build_error(ascii(image)[1:-1], "this name is not valid UTF-8", "Rename the file")
            return verify_file(frames.files[path]) if path in frames.files else index.decode_file(image, verify_file)
        return errors[0]._replace(file=index.get_table_path(errors[0].file))

    paths = [path for path in locations if path in frames.files or not parse_frame_name(path)]
    results = dict(zip(paths, prefetch(verify_image, paths), strict=True))
    problems += [result for result in results.values() if isinstance(result, Problem)]
    return {path: result for path, result in results.items() if isinstance(result, VerifiedImage)}


def _extract_frames(
    locations: Mapping[str, tuple[FileIndex, str]], frames: FrameStore, problems: list[Problem]
) -> None:
    names: dict[tuple[FileIndex, str], dict[int, str]] = defaultdict(dict)
    for path, (index, image) in locations.items():
        if frame := parse_frame_name(image):
            video, frame_index = frame
            names[index, video][frame_index] = path
    for (index, video), own_names in names.items():
        errors: list[Problem] = []
        with index.collect_errors(errors, "frames left out"):
            index.decode_file(video, partial(frames.extract_frames, names=own_names))
        problems += [error._replace(file=index.get_table_path(error.file)) for error in errors]
