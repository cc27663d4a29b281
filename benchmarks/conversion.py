"""How the time and memory of each writer, and of `halocline convert`, grow with the number of boxes."""

import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random

from PIL import Image

from benchmarks.registry import register_benchmark
from halocline.data.conversion import convert_dataset
from halocline.formats.labels import Box
from halocline.formats.writers.dataset import SourceImage, list_writable_formats, write_dataset

BOX_COUNTS = (20_000, 200_000)
BOXES_PER_IMAGE = 20
IMAGE_SIZE = (64, 48)


@register_benchmark("convert")
def measure_conversion(directory: Path) -> Iterator[list[str]]:
    """Writing 20,000 and 200,000 tracked boxes, 20 to a 64×48 image; memory is the peak above that after imports"""
    yield ["format", *(f"{unit}, {count:,}" for unit in ("CPU s", "MB") for count in BOX_COUNTS)]
    Image.new("RGB", IMAGE_SIZE).save(directory / "image.jpg")
    rows = [(name, write_boxes, name) for name in list_writable_formats()]
    for title, function, format_name in [*rows, ("whole `convert`, coco to yolo", convert_boxes, "yolo")]:
        results = []
        for box_count in BOX_COUNTS:
            # A new process for each measurement, because the peak memory of a process never falls.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                results.append(pool.submit(measure_call, function, directory, format_name, box_count).result())
            if format_name != "coco":
                shutil.rmtree(directory / f"{format_name}{box_count}")
        yield [title, *(f"{seconds:.1f}" for seconds, _ in results), *(f"{memory:.0f}" for _, memory in results)]


def measure_call(function: Callable[..., None], *arguments: object) -> tuple[float, float]:
    """Return the CPU seconds of the call, and the megabytes by which it raised the peak resident memory."""
    start_megabytes = read_peak_megabytes()
    start_seconds = time.process_time()
    function(*arguments)
    seconds = time.process_time() - start_seconds
    return seconds, read_peak_megabytes() - start_megabytes


def read_peak_megabytes() -> float:
    """`ru_maxrss` would start at the peak of the parent process."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def write_boxes(directory: Path, format_name: str, box_count: int) -> None:
    """All images have one file name and reuse their track ids, which is the worst case for renaming."""
    random = Random(0)
    images = []
    for index in range(box_count // BOXES_PER_IMAGE):
        corners = [(random.uniform(0, 50), random.uniform(0, 30)) for _ in range(BOXES_PER_IMAGE)]
        boxes = [Box(f"class {track}", x, y, x + 9, y + 9, track=track) for track, (x, y) in enumerate(corners)]
        images.append(SourceImage("frame.jpg", directory / "image.jpg", boxes, clip=str(index // 10), size=IMAGE_SIZE))
    write_dataset({"train": images}, format_name, directory / f"{format_name}{box_count}")


def convert_boxes(directory: Path, format_name: str, box_count: int) -> None:
    convert_dataset(directory / f"coco{box_count}", format_name, directory / f"{format_name}{box_count}")
