"""Write small videos whose frames show their own number."""

from fractions import Fraction

import av
import numpy as np

FRAME_RATE = 25
SAMPLE_RATE = 48000
WIDTH = 64
HEIGHT = 48
BIT_COUNT = 8

# Video and audio codec by suffix.
CODECS = {
    "mp4": ("libx264", "aac"),
    "mov": ("mjpeg", "pcm_s16le"),
    "mkv": ("libx264", "mp2"),
    "webm": ("libvpx", "libopus"),
    "ogv": ("libvpx", "libopus"),
    "avi": ("mpeg4", "pcm_s16le"),
    "wmv": ("wmv2", "wmav2"),
    "flv": ("libx264", "aac"),
    "mxf": ("mpeg2video", "pcm_s16le"),
    "mpg": ("mpeg2video", "mp2"),
    "ts": ("libx264", "mp2"),
    "mts": ("libx264", "ac3"),
    "h264": ("libx264", None),
}


def render_number(number):
    """An RGB frame with the bits of `number` as black and white columns, above noise that gives the frame bulk."""
    pixels = np.random.default_rng(number).integers(0, 256, (HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=2)
    bits = (number >> np.arange(BIT_COUNT)) & 1
    pixels[: HEIGHT // 3] = 255 * bits.repeat(WIDTH // BIT_COUNT)[:, None]
    return pixels


def parse_number(image):
    """The number that `render_number` drew, from a `LazyImage`."""
    column_width = WIDTH // BIT_COUNT
    bits = image.load((WIDTH, HEIGHT))[HEIGHT // 6, column_width // 2 :: column_width, 0] > 127
    return int(bits @ (1 << np.arange(BIT_COUNT)))


def write_numbered_video(path, numbers, *, ticks=None, audio_seconds=0, codec=None, muxer=None, encoder=None):
    """Encode one frame per number, with a keyframe every 12 frames and B-frames where the codec has them.

    `ticks` are the frames' timestamps in units of 1 / FRAME_RATE. `muxer` and `encoder` are FFmpeg options.
    """
    default_codec, audio_codec = CODECS[path.suffix[1:]]
    codec = codec or default_codec
    ticks = range(len(numbers)) if ticks is None else ticks
    options = {"g": "12", "b": "2M", "threads": "1"}
    if codec in ("libx264", "mpeg2video", "mpeg4"):
        options |= {"bf": "2", "b_strategy": "0", "sc_threshold": "0"}
    with av.open(str(path), "w", options=muxer or {}) as container:
        video = container.add_stream(codec, rate=FRAME_RATE, options=options | (encoder or {}))
        video.codec_context.width = WIDTH
        video.codec_context.height = HEIGHT
        video.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if audio_seconds:
            audio = container.add_stream(audio_codec, rate=SAMPLE_RATE, layout="mono", options={"b": "64k"})
            silence = av.AudioFrame.from_ndarray(
                np.zeros((1, round(audio_seconds * SAMPLE_RATE)), np.int16), format="s16", layout="mono"
            )
            silence.sample_rate = SAMPLE_RATE
            silence.pts = round(ticks[0] * SAMPLE_RATE / FRAME_RATE)
            silence.time_base = Fraction(1, SAMPLE_RATE)
            audio.codec_context.open()
            chunker = av.AudioResampler("s16", "mono", SAMPLE_RATE, frame_size=SAMPLE_RATE // FRAME_RATE)
            for chunk in [*chunker.resample(silence), *chunker.resample(None), None]:
                container.mux(audio.encode(chunk))
        for number, tick in zip(numbers, ticks, strict=True):
            frame = av.VideoFrame.from_ndarray(render_number(number))
            frame.pts = tick
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path
