"""Decode a video, or a directory of JPEGs at a quarter of their size, on all cores: a lower bound for `predict`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
from PIL import Image


def decode_jpeg(path: Path) -> None:
    with Image.open(path) as image:
        image.draft("RGB", (image.width // 4, image.height // 4))
        image.load()


def decode_video(path: Path) -> None:
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


if __name__ == "__main__":
    source = Path(sys.argv[1])
    if source.is_dir():
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as executor:
            list(executor.map(decode_jpeg, source.iterdir()))
    else:
        decode_video(source)
