"""Detect a truncated video file from its container's structure. FFmpeg reads most such files without an error."""

import os
from pathlib import Path
from typing import BinaryIO

import av

_TS_SYNC_BYTE = 0x47
_TS_PACKET_SIZES = (188, 204)  # an M2TS packet also ends with 188 bytes of TS
_PS_PACK_START = b"\0\0\1\xba"
_PS_TAIL_BYTES = 1 << 18
_DV_FRAME_SIZES = (120_000, 144_000)
_EBML_SEGMENT_ID = b"\x18\x53\x80\x67"
_OGG_PAGE_START = b"OggS\0"
_OGG_HEADER_SIZE = 27
_OGG_MAX_PAGE_SIZE = 65_307
_OGG_END_OF_STREAM = 4
_RIFF_UNKNOWN_SIZES = (0, 0xFFFFFFFF)


def is_truncated(path: Path, format_name: str, stream: av.VideoStream) -> bool:
    """Tell whether the file ends before its declared size, or inside a packet.

    Args:
        path: The video file.
        format_name: The first name of its FFmpeg demuxer.
        stream: Its video stream, demuxed to the end.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        match format_name:
            case "mov" if len(stream.index_entries):
                last_sample = stream.index_entries[len(stream.index_entries) - 1]
                return last_sample.pos + last_sample.size > file_size
            case "avi":
                return _read_riff_end(file) > file_size
            case "asf":
                return _read_asf_data_end(file) > file_size
            case "matroska":
                return _read_matroska_segment_end(file) > file_size
            case "mpegts":
                tail = _read_tail(file, max(_TS_PACKET_SIZES)).rjust(max(_TS_PACKET_SIZES), b"\0")
                return any(tail) and all(tail[-size] != _TS_SYNC_BYTE for size in _TS_PACKET_SIZES)
            case "mpeg":
                return _ends_inside_ps_packet(_read_tail(file, _PS_TAIL_BYTES))
            case "ogg":
                return not _ends_with_last_ogg_page(_read_tail(file, _OGG_MAX_PAGE_SIZE))
            case "dv":
                return all(file_size % size for size in _DV_FRAME_SIZES)
    return False


def _read_tail(file: BinaryIO, size: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read()


def _read_riff_end(file: BinaryIO) -> int:
    """Return the declared end of the last RIFF chunk. A file over 1 GB has several."""
    end = 0
    while (header := file.read(8)).startswith(b"RIFF"):
        size = int.from_bytes(header[4:], "little")
        if size in _RIFF_UNKNOWN_SIZES:
            break
        end = file.tell() + size
        file.seek(end + size % 2)
    return end


def _read_asf_data_end(file: BinaryIO) -> int:
    """Return the declared end of the Data Object, which follows the Header Object. Each has a GUID and a size."""
    end = 0
    for _ in range(2):
        file.seek(end + 16)
        end += int.from_bytes(file.read(8), "little")
    return end


def _read_matroska_segment_end(file: BinaryIO) -> int:
    """Return the declared end of the Segment, or 0 if its size is unknown, as in a live recording."""
    header = file.read(1024)
    start = header.find(_EBML_SEGMENT_ID) + len(_EBML_SEGMENT_ID)
    if not len(_EBML_SEGMENT_ID) <= start < len(header):
        return 0
    length = 9 - header[start].bit_length()  # of a variable-length integer, whose leading 1 bit is a marker
    unknown_size = (1 << 7 * length) - 1
    size = int.from_bytes(header[start : start + length], "big") & unknown_size
    return 0 if size == unknown_size else start + length + size


def _ends_inside_ps_packet(tail: bytes) -> bool:
    """Follow the packet lengths from the last pack header of an MPEG program stream."""
    start = tail.rfind(_PS_PACK_START)
    if start < 0:
        return False
    position = tail.find(b"\0\0\1", start + 12)  # an MPEG-1 pack header has 12 bytes, and an MPEG-2 one at least 14
    while position >= 0 and tail.startswith(b"\0\0\1", position) and tail[position + 3 : position + 4] > b"\xba":
        position += 6 + int.from_bytes(tail[position + 4 : position + 6], "big")
    return position > len(tail)


def _ends_with_last_ogg_page(tail: bytes) -> bool:
    """Tell whether the final page is complete and has the end-of-stream flag."""
    page = tail[max(0, tail.rfind(_OGG_PAGE_START)) :]
    if len(page) < _OGG_HEADER_SIZE or not page.startswith(_OGG_PAGE_START):
        return False
    body_start = _OGG_HEADER_SIZE + page[_OGG_HEADER_SIZE - 1]  # after the table of segment sizes
    return bool(page[5] & _OGG_END_OF_STREAM) and body_start + sum(page[_OGG_HEADER_SIZE:body_start]) <= len(page)
