"""What the formats that label video share: finding the video, its frame at a time, and boxes between key frames."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from posixpath import dirname
from typing import NamedTuple

from halocline.config import limits
from halocline.formats.file_index import FileIndex, get_stem, list_ancestors, normalise_name
from halocline.formats.labels import Box
from halocline.media.video import VIDEO_SUFFIXES, read_frame_times, read_selected_frames

_TIME_TOLERANCE_SECONDS = 0.002  # tools round times to milliseconds


class KeyFrame(NamedTuple):
    frame: int
    box: Box
    is_continued: bool  # whether the object stays visible until the track's next key frame, or the video's end


def find_default_video(index: FileIndex, source: str) -> str:
    """Return the video of a file that names none: the closest with its stem, or else the only one near it."""
    if videos := index.find_files(dirname(source), get_stem(source), VIDEO_SUFFIXES):
        return _require_one(index, source, videos)
    for ancestor in list_ancestors(dirname(source))[:2]:
        below = index.list_directories_below(ancestor)
        if videos := [video for directory in below for video in index.videos.get(directory, ())]:
            stem = normalise_name(get_stem(source))
            prefixes = {stem[: match.start()] for match in re.finditer(r"[._ -](?![0-9])|$", stem)}
            named = [video for video in videos if normalise_name(get_stem(video)) in prefixes]
            is_own = ancestor == dirname(source) or all(dirname(video) == ancestor for video in videos)
            if named:
                longest = max(len(get_stem(video)) for video in named)
                return _require_one(index, source, [video for video in named if len(get_stem(video)) == longest])
            # dive2.csv is not for dive1.mp4, or for dive.mp4.
            others = [video for video in videos if _remove_numbers(get_stem(video)) != _remove_numbers(stem)]
            if is_own and others == videos:
                return _require_one(index, source, videos)
    cause = "labels the frames of a video, which is missing"
    raise index.build_error(source, cause, "Put the video in the same directory, with the same name")


def has_video_nearby(index: FileIndex, source: str) -> bool:
    """Tell whether a video lies in or below the directory of `source`, or directly in its parent."""
    directory = dirname(source)
    return any(each in index.videos for each in (dirname(directory), *index.list_directories_below(directory)))


def _remove_numbers(stem: str) -> str:
    return re.sub(r"[0-9._ -]", "", normalise_name(stem))


def _require_one(index: FileIndex, source: str, videos: list[str]) -> str:
    if len(videos) > 1:
        cause = f"does not name its video, which could be {' or '.join(videos[:5])}"
        raise index.build_error(source, cause, "Give the file the same name as its video")
    return videos[0]


def find_frame_at(index: FileIndex, video: str, seconds: float, round_up: bool = False) -> int:
    """Return the index of the frame that a player shows at `seconds`. Raise ValueError if there is none.

    With `round_up`, a time between the starts of two frames means the later one.
    """
    times = _get_frame_times(index, video)
    last_duration = times[-1] - times[-2] if len(times) > 1 else 1
    if not 0 <= seconds <= times[-1] + 2 * last_duration:
        raise ValueError(f"the time {seconds:g} s is outside {video}, which lasts {times[-1] + last_duration:.2f} s")
    if round_up:
        return min(bisect_left(times, seconds - _TIME_TOLERANCE_SECONDS), len(times) - 1)
    return max(0, bisect_right(times, seconds + _TIME_TOLERANCE_SECONDS) - 1)


def compute_frame_rate(index: FileIndex, video: str) -> float:
    """Return the mean number of frames per second, or 0 for a video of one frame."""
    times = _get_frame_times(index, video)
    return (len(times) - 1) / (times[-1] - times[0]) if times[-1] > times[0] else 0


def read_video_size(index: FileIndex, video: str) -> tuple[int, int]:
    """Return the (width, height) of the frames as they are displayed."""

    def decode_size(path: Path) -> tuple[int, int]:
        [frame] = read_selected_frames(path, [0])
        return frame.image.size

    return index.compute_once((read_video_size, video), lambda: index.decode_file(video, decode_size))


def _get_frame_times(index: FileIndex, video: str) -> list[float]:
    return index.compute_once((_get_frame_times, video), lambda: index.decode_file(video, read_frame_times))


def interpolate_tracks(tracks: Sequence[Sequence[KeyFrame]], other_frames: Iterable[int] = ()) -> dict[int, list[Box]]:
    """Return the boxes in each key frame of any track, and in `other_frames`.

    A track that is visible there without a key frame of its own is interpolated linearly, as the tools draw it.
    """
    frames = sorted({key.frame for track in tracks for key in track}.union(other_frames))
    boxes: dict[int, list[Box]] = defaultdict(list, {frame: [] for frame in frames})
    box_count = 0
    for track in tracks:
        keys = sorted({key.frame: key for key in track}.values(), key=lambda key: key.frame)
        for frame, box in _interpolate_track(keys, frames):
            boxes[frame].append(box)
            if (box_count := box_count + 1) > limits.MAX_INTERPOLATED_BOXES:
                raise ValueError(f"its tracks give more than the limit of {limits.MAX_INTERPOLATED_BOXES:,} boxes")
    return boxes


def _interpolate_track(keys: list[KeyFrame], frames: list[int]) -> Iterator[tuple[int, Box]]:
    yield from ((key.frame, key.box) for key in keys)
    for start, end in pairwise(keys):
        if start.is_continued:
            for frame in frames[bisect_right(frames, start.frame) : bisect_left(frames, end.frame)]:
                weight = (frame - start.frame) / (end.frame - start.frame)
                x1, y1, x2, y2 = (a + weight * (b - a) for a, b in zip(start.box.edges, end.box.edges, strict=True))
                yield frame, start.box._replace(x1=x1, y1=y1, x2=x2, y2=y2)
    if keys and keys[-1].is_continued:
        yield from ((frame, keys[-1].box) for frame in frames[bisect_right(frames, keys[-1].frame) :])
