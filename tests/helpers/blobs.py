"""A stub detector with known answers, which finds pure red and pure green rectangles, and inputs for it."""

from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from halocline.config import schema
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import Calibration, TrainingMetadata
from halocline.modeling.serialization import save_model
from halocline.structures.batches import ImageDetections

RED = 0
GREEN = 1
SCORES = {RED: 0.9, GREEN: 0.6}
CLASSES = ["=1+1", "<script>"]
MIN_SIDE = 3


def render_rectangles(width, height, *rectangles):
    """Return a grey image with a rectangle for each (colour, x1, y1, x2, y2)."""
    pixels = np.full((height, width, 3), 100, np.uint8)
    for colour, x1, y1, x2, y2 in rectangles:
        pixels[y1:y2, x1:x2] = 255 * np.eye(3)[colour]
    return pixels


def render_school(count):
    """Return a 192×128 image with `count` red squares in a row, up to 4."""
    return render_rectangles(192, 128, *((RED, 10 + 40 * index, 40, 30 + 40 * index, 60) for index in range(count)))


def detect_objects(_, images, score_threshold=None):
    """A replacement for `Detector.detect_objects`. Like a real detector, it misses objects under `MIN_SIDE` pixels."""
    results = []
    for image in images:
        pixels = image.numpy().astype(int)
        rows = []
        for colour, score in SCORES.items():
            for y_span, x_span in ndimage.find_objects(ndimage.label(pixels[colour] - pixels[1 - colour] > 127)[0]):
                if min(y_span.stop - y_span.start, x_span.stop - x_span.start) >= MIN_SIDE:
                    rows.append([x_span.start, y_span.start, x_span.stop, y_span.stop, colour, score])
        table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
        results.append(ImageDetections(table[:, :4], table[:, 4].long(), table[:, 5], False))
    return results


def write_untrained_model(path, classes=CLASSES, **calibration):
    """Write a tiny model with a 96×64 input and a threshold of 0.3, to which `render_rectangles` is familiar."""
    torch.manual_seed(0)
    settings = schema.Detector(
        backbone="test_resnet.r160_in1k", long_side=96, short_side=64, fpn_channels=16, head_channels=32
    )
    save_model(
        path,
        Detector(settings, classes, None),
        TrainingMetadata(method="dsp", components=[], seed=0, steps=1, precision="fp32"),
        Calibration(
            score_threshold=0.3,
            style_low=[80.0] * 3 + [0.0] * 3,
            style_high=[120.0] * 3 + [60.0] * 3,
            **calibration,
        ),
    )
    return path


def write_image(path, pixels=None, **options):
    """Write `pixels`, or an image with one red square."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(render_school(1) if pixels is None else pixels).save(path, **options)


def write_video(path, frames, configure_stream=lambda stream: None, codec="libx264", metadata=None, rate=10, **options):
    """Write a video at `rate` frames a second."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(Path(path).absolute()), "w", options=options) as container:
        container.metadata.update(metadata or {})
        stream = container.add_stream(codec, rate=rate)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        configure_stream(stream)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
