"""Detect concatenated clips that FFmpeg skips, or gives wrong times, without an error."""

import mmap
import re
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

# The first bytes of a file, for formats in which they occur nowhere else.
_FILE_SIGNATURES = {
    "asf": re.compile(re.escape(bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c"))),
    "flv": re.compile(rb"FLV\x01[\x00-\x07]\0\0\0\x09\0\0\0\0"),
    "mxf": re.compile(re.escape(bytes.fromhex("060e2b34020501010d0102010102"))),
}
_VIDEO_PES_HEADER = re.compile(rb"\0\0\x01[\xe0-\xef]..[\x80-\xbf]", re.DOTALL)
_MIN_SKIPPED_FRAME_COUNT = 25  # fewer frames between two packets can belong to simultaneous programs


def has_unreadable_clips(path: Path, format_name: str, packet_offsets: Sequence[int]) -> bool:
    """Tell whether the file has a second clip that its demuxer does not continue into.

    Args:
        path: The video file, which is not empty.
        format_name: The first name of its FFmpeg demuxer.
        packet_offsets: The byte offset of each demuxed video packet.
    """
    if format_name not in ("mov", "mpegts", *_FILE_SIGNATURES):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if format_name == "mov":
            return _count_movie_boxes(content) > 1
        if format_name == "mpegts":  # a clip with another packet identifier becomes a separate stream
            start, end = max(pairwise([0, *sorted(packet_offsets), len(content)]), key=lambda gap: gap[1] - gap[0])
            return _has_matches(_VIDEO_PES_HEADER, content, _MIN_SKIPPED_FRAME_COUNT, start, end)
        return _has_matches(_FILE_SIGNATURES[format_name], content, 2, 0, len(content))


def _has_matches(pattern: re.Pattern[bytes], content: mmap.mmap, min_count: int, start: int, end: int) -> bool:
    return sum(1 for _ in islice(pattern.finditer(content, start, end), min_count)) == min_count


def _count_movie_boxes(content: mmap.mmap) -> int:
    """Count the top-level `moov` boxes of an MP4 or QuickTime file."""
    movie_count = 0
    offset = 0
    while len(header := content[offset : offset + 16]) >= 8:
        size = int.from_bytes(header[:4], "big")
        if size == 1:  # a 64-bit size follows the type
            size = int.from_bytes(header[8:], "big")
        if size < 8:  # 0 means that the box extends to the end of the file
            break
        movie_count += header[4:8] == b"moov"
        offset += size
    return movie_count
