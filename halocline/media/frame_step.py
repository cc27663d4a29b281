"""Which frames of a video are analysed: frame 0, and then one in every `step`."""

import math

from halocline.errors import HaloclineError

MIN_FPS = 1e-6


def check_frame_options(every: int, fps: float | None) -> None:
    if every < 1:
        raise HaloclineError(f"`every` is {every}. Give 1 or more.")
    if fps is not None and not MIN_FPS <= fps < math.inf:
        raise HaloclineError(f"`fps` is {fps}. Give the frames to analyse per second, such as 5 or 0.5.")
    if fps is not None and every != 1:
        raise HaloclineError("`every` and `fps` both select frames. Give one of them.")


def compute_frame_step(every: int, fps: float | None, frame_rate: float) -> int:
    """Return `every`, or with `fps` the whole number of frames that is nearest to 1 / `fps` seconds."""
    return every if fps is None else max(1, round(frame_rate / fps))
