"""Convert a video's timestamps to strictly increasing seconds since its first frame."""

MAX_BROADCAST_GAP_SECONDS = 10  # FFmpeg's default `dts_delta_threshold`
MAX_JITTER_SECONDS = 1
MIN_FRAME_INTERVAL_SECONDS = 0.001


class Timeline:
    """Assigns a time to each frame, in presentation order.

    Variable frame rates and gaps are kept. At a discontinuity, such as the join of two clips, time continues one frame
    interval after the previous frame.

    Args:
        frame_interval: The nominal seconds per frame, which also stands in for missing timestamps.
        allows_discontinuities: Whether the container's clock may restart or jump, as in MPEG-TS and MPEG-PS.
        origin: The timestamp of time 0. The default is the first frame's.
    """

    def __init__(self, frame_interval: float, allows_discontinuities: bool, origin: float | None = None) -> None:
        self.frame_interval = frame_interval
        self.allows_discontinuities = allows_discontinuities
        self._origin = origin
        self._seconds: float | None = None

    def advance(self, timestamp: float | None) -> float:
        """Return the time of the next frame, given its timestamp in seconds, if it has one."""
        previous = self._seconds
        seconds = 0.0 if previous is None else previous + self.frame_interval
        if timestamp is not None:
            if self._origin is None:
                self._origin = timestamp - seconds
            elif previous is None:
                seconds = timestamp - self._origin
            elif self.is_discontinuity(timestamp - self._origin - previous):
                self._origin = timestamp - seconds
            elif timestamp - self._origin > previous + MIN_FRAME_INTERVAL_SECONDS / 100:
                seconds = timestamp - self._origin
            else:  # a repeated or misordered timestamp, which must not shift later frames
                seconds = previous + min(MIN_FRAME_INTERVAL_SECONDS, self.frame_interval)
        self._seconds = seconds
        return seconds

    def is_discontinuity(self, step_seconds: float) -> bool:
        """Tell whether this difference between consecutive timestamps means that the clock was reset."""
        if self.allows_discontinuities:
            return not -self.frame_interval / 2 <= step_seconds <= self.frame_interval + MAX_BROADCAST_GAP_SECONDS
        return step_seconds < -MAX_JITTER_SECONDS
