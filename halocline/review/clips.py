"""A few seconds of video around a frame, as JPEG images with their counted boxes.

Browsers cannot play every camera's codec, and cannot seek to an exact frame, so the server decodes.
"""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from halocline.counting.counts import DeploymentCounts
from halocline.counting.store import stack_boxes
from halocline.media.image_source import LazyImage
from halocline.media.video_seeking import read_clip
from halocline.review.media import encode_jpeg
from halocline.runtime.prefetch import prefetch

CONTEXT_SECONDS = 2.0  # before the frame, and after it
CLIP_FRAME_RATE = 10
MAX_CLIP_SIDE = 1280


def build_clip(path: Path, counts: DeploymentCounts, frame_index: int, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the clip's frames: the `offset` in seconds from `frame_index`, the `image` as a data URL, and `boxes`."""
    frames = counts.data.frames
    chapters = frames["chapter"].to_numpy()
    seconds = frames["seconds"].to_numpy()
    in_file = np.flatnonzero(chapters == chapters[frame_index])
    start_seconds = seconds[frame_index] - CONTEXT_SECONDS
    first = in_file[max(0, np.searchsorted(seconds[in_file], start_seconds, "right") - 1)]
    boxes = stack_boxes(counts.data.detections)

    def describe_frame(item: tuple[float, LazyImage]) -> dict[str, Any]:
        time, image = item
        nearest = in_file[abs(seconds[in_file] - time).argmin()]
        rows = counts.select_boxes(nearest) if abs(seconds[nearest] - time) <= 1.5 / CLIP_FRAME_RATE else ()
        return {
            "offset": time - seconds[frame_index],
            "image": f"data:image/jpeg;base64,{b64encode(encode_jpeg(image, MAX_CLIP_SIDE)).decode()}",
            "boxes": [{"box": boxes[row].tolist(), "class": classes[counts.labels[row]]} for row in rows],
        }

    decoded = read_clip(path, int(frames["frame"].iloc[first]), seconds[first], seconds[frame_index] + CONTEXT_SECONDS)
    return list(prefetch(describe_frame, _limit_frame_rate(decoded, start_seconds)))


def _limit_frame_rate(
    frames: Iterable[tuple[float, LazyImage]], start_seconds: float
) -> Iterator[tuple[float, LazyImage]]:
    next_seconds = start_seconds
    for time, image in frames:
        if time >= next_seconds:
            next_seconds = time + 0.95 / CLIP_FRAME_RATE  # The margin allows for rounded times.
            yield time, image
