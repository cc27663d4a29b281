"""traffic: the day and night videos of Roboflow 100's vehicles, with two classes and YOLO labels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets.source import JPEG_QUALITY, SourceImage

PUBLISHED_COUNTS = {"day_train": 919, "day_val": 204, "night_adapt": 300, "night_test": 289}
IMAGE_SIZE = (416, 416)
CLASS_NAMES = ("car", "heavy_vehicle")
DAY_DOMAINS = ("day_train", "day_val")
# By video, the domains of its earlier and its later frames.
VIDEO_DOMAINS = dict.fromkeys(["adit", "aditganteng", "pagi", "siang"], DAY_DOMAINS) | {
    "malam": ("night_adapt", "night_test")
}
FRAME_NAME = re.compile(r"(?P<video>[a-z]+)_.*-(?P<frame>\d+)_jpg")  # such as adit_mp4-164_jpg


def build_traffic(images: Sequence[SourceImage], output_directory: Path) -> dict[str, int]:
    """Write the data set, and return the image count of each domain. Frames of other videos are skipped."""
    frames_by_video: dict[str, list[tuple[int, SourceImage]]] = {}
    for image in images:
        match = FRAME_NAME.match(image.original_name)
        if match and match["video"] in VIDEO_DOMAINS:
            frames_by_video.setdefault(match["video"], []).append((int(match["frame"]), image))
    image_counts: dict[str, int] = {}
    for video, frames in frames_by_video.items():
        frames.sort(key=lambda frame: frame[0])
        earlier, later = VIDEO_DOMAINS[video]
        boundary = round(
            len(frames) * PUBLISHED_COUNTS[earlier] / (PUBLISHED_COUNTS[earlier] + PUBLISHED_COUNTS[later])
        )
        for domain, domain_frames in ((earlier, frames[:boundary]), (later, frames[boundary:])):
            for index, (_, image) in enumerate(domain_frames):
                _write_frame(image, output_directory / domain, f"{video}_{index:04d}")
                image_counts[domain] = image_counts.get(domain, 0) + 1
    (output_directory / "data.yaml").write_text(
        f"names: [{', '.join(CLASS_NAMES)}]\ntrain: day_train/images\nval: day_val/images\ntest: night_test/images\n"
    )
    return image_counts


def _write_frame(image: SourceImage, directory: Path, stem: str) -> None:
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    pixels, boxes = image.load_resized(IMAGE_SIZE)
    Image.fromarray(pixels).save(directory / "images" / f"{stem}.jpg", quality=JPEG_QUALITY)
    lines = []
    for name, (x1, y1, x2, y2) in zip(image.class_names, boxes / np.tile(IMAGE_SIZE, 2), strict=True):
        # The source's other eleven names are sizes of bus and truck.
        class_index = 0 if name == "car" else 1
        lines.append(f"{class_index} {(x1 + x2) / 2:.5f} {(y1 + y2) / 2:.5f} {x2 - x1:.5f} {y2 - y1:.5f}\n")
    (directory / "labels" / f"{stem}.txt").write_text("".join(lines))
