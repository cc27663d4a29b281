"""Decode only the packets that every Nth frame depends on, in H.264 and H.265 video in MP4, MOV or Matroska files.

There a packet is one frame and has its timestamp, so a frame's number is known before it is decoded. An IDR frame
starts a segment, and no frame refers to another segment. So a segment's packets after its last selected frame are not
needed, and nor is an unselected H.264 frame that is not a reference.
"""

import heapq
from collections.abc import Iterable, Iterator

import av

from halocline.media.video_file import VideoFile

# Packets are held until their segment ends. Of a longer segment, and of all that follow it, every packet is decoded.
MAX_SEGMENT_BYTES = 2**26
# Nothing is skipped until this many decoded frames have had the number that their packet predicts.
MIN_CONFIRMED_FRAMES = 4
_LENGTH_BYTES = 4  # before each NAL unit; any other framing is not skipped in
_H264_IDR_TYPE = 5
_H265_IDR_TYPES = (19, 20)


def decode_selectively(
    video: VideoFile, packets: Iterable[av.Packet], step: int
) -> Iterator[tuple[float | None, av.VideoFrame | None]]:
    """Yield the timestamp of every frame in presentation order, with the frame if it was decoded.

    Frames whose index is a multiple of `step` are decoded, unless the stream is corrupt.
    """
    selector = _PacketSelector(video, step)
    if step > 1 and video.format_name in ("mov", "matroska") and video.codec_name in ("h264", "hevc"):
        packets = selector.select_packets(packets)
    frame_count = 0
    for frame in video.decode(packets):
        while selector.skipped_timestamps and frame.pts is not None and selector.skipped_timestamps[0] < frame.pts:
            yield video.convert_to_seconds(heapq.heappop(selector.skipped_timestamps)), None
            frame_count += 1
        selector.confirm_number(frame.pts, frame_count)
        yield video.get_timestamp(frame), frame
        frame_count += 1
    for timestamp in sorted(selector.skipped_timestamps):
        yield video.convert_to_seconds(timestamp), None


class _PacketSelector:
    def __init__(self, video: VideoFile, step: int) -> None:
        self.skipped_timestamps: list[int] = []  # a heap
        self._is_h264 = video.codec_name == "h264"
        self._step = step
        self._numbers: dict[int | None, int] = {}  # the predicted number of each frame in the decoder, by timestamp
        self._frame_count = 0
        self._confirmed_count = 0
        self._is_predictable = True

    def confirm_number(self, timestamp: int | None, number: int) -> None:
        """Compare a decoded frame with its prediction. They differ if packets hold single fields, or were lost."""
        self._is_predictable &= self._numbers.pop(timestamp, None) == number
        self._confirmed_count += 1

    def select_packets(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        remaining = iter(packets)
        segment: list[av.Packet] = []
        byte_count = 0
        for packet in remaining:
            if not packet.size or (packet.is_keyframe and self._is_idr(packet)):  # An empty packet ends the stream.
                yield from self._select_in_segment(segment)
                segment = []
                byte_count = 0
            segment.append(packet)
            byte_count += packet.size
            if byte_count > MAX_SEGMENT_BYTES or not self._is_predictable:
                break
        yield from segment
        yield from remaining

    def _select_in_segment(self, segment: list[av.Packet]) -> Iterator[av.Packet]:
        shown = [packet for packet in segment if not packet.is_discard]  # An edit list hides the others.
        timestamps = sorted({packet.pts for packet in shown if packet.pts is not None})
        self._is_predictable &= len(timestamps) == len(shown) and not any(packet.is_corrupt for packet in segment)
        numbers: dict[int | None, int] = {pts: number for number, pts in enumerate(timestamps, self._frame_count)}
        self._frame_count += len(timestamps)
        selected = {pts for pts, number in numbers.items() if number % self._step == 0}
        for packet in segment:
            is_needed = packet.pts in selected or (bool(selected) and self._is_reference(packet))
            selected.discard(packet.pts)
            if is_needed or not self._is_predictable or self._confirmed_count < MIN_CONFIRMED_FRAMES:
                if packet.pts in numbers:
                    self._numbers[packet.pts] = numbers[packet.pts]
                yield packet
            elif packet.pts is not None and not packet.is_discard:
                heapq.heappush(self.skipped_timestamps, packet.pts)

    def _is_idr(self, packet: av.Packet) -> bool:
        if self._is_h264:
            return any(header & 0x1F == _H264_IDR_TYPE for header in _list_nal_headers(packet))
        return any(header >> 1 in _H265_IDR_TYPES for header in _list_nal_headers(packet))

    def _is_reference(self, packet: av.Packet) -> bool:
        """H.265's non-reference types can still be references for a higher temporal layer, so all frames count."""
        headers = _list_nal_headers(packet) if self._is_h264 else []
        return not headers or any(header >> 5 for header in headers)


def _list_nal_headers(packet: av.Packet) -> list[int]:
    """Return the first byte of each NAL unit, or nothing if their lengths do not add up to the packet's."""
    content = memoryview(packet)
    headers = []
    offset = 0
    while offset + _LENGTH_BYTES < len(content):
        headers.append(content[offset + _LENGTH_BYTES])
        offset += _LENGTH_BYTES + int.from_bytes(content[offset : offset + _LENGTH_BYTES])
    return headers if offset == len(content) else []
