"""Time and memory of each label reader, at two sizes."""

import csv
import json
import multiprocessing
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from shutil import rmtree
from typing import Any

import av

from benchmarks.registry import register_benchmark
from halocline.data.dataset import DataSet
from halocline.formats.base import Format, list_formats
from halocline.formats.labels import Box
from halocline.formats.writers.base import Subset, WrittenImage
from halocline.formats.writers.dataset import get_writer_class, list_writable_formats

BOXES_PER_IMAGE = 10
CLASSES = ["cod", "crab", "eel", "sea star"]
SIZE = (1920, 1080)
FRAME_RATE = 25
TRACK_LENGTH = 20
Frames = Sequence[Sequence[Box]]


@register_benchmark("readers")
def measure_readers(directory: Path, box_count: int = 200_000) -> Iterator[list[str]]:
    """Finding and reading the labels of a data set with 10 boxes per image. Images are not decoded; videos are"""
    counts = (box_count // 10, box_count)
    yield ["format", *(f"{unit}, {count:,} boxes" for unit in ("CPU seconds", "MB") for count in counts)]
    writers: dict[str, Callable[[Path, Frames], None]] = {
        **{name: partial(write_with_writer, name) for name in list_writable_formats()},
        "labelme": write_labelme,
        "biigle": write_biigle,
        "mot": write_mot,
        "via": write_via,
        "retinanet": write_retinanet,
        "viame, video": write_viame_video,
        "biigle, video": write_biigle_video,
        "label-studio, video": write_label_studio_video,
        "cvat, video": write_cvat_video,
    }
    for name, write in writers.items():
        results = []
        for count in counts:
            root = directory / "set"
            root.mkdir()
            write(root, sample_frames(count // BOXES_PER_IMAGE))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                results.append(executor.submit(measure_reading, root, count).result())
            rmtree(root)
        yield [name, *(f"{seconds:.2f}" for seconds, _ in results), *(f"{size:.0f}" for _, size in results)]


def measure_reading(root: Path, expected_count: int) -> tuple[float, float]:
    """Return the CPU seconds, and the megabytes by which the peak resident memory exceeds that after the imports."""
    list_formats(Format)
    baseline = read_memory_megabytes("VmRSS")
    start = time.process_time()
    labels = DataSet(root).find_domain(".", "data.train").read_labels([])
    seconds = time.process_time() - start
    if (count := sum(len(each.boxes) for each in labels.values())) != expected_count:
        raise RuntimeError(f"Read {count:,} of {expected_count:,} boxes.")
    return seconds, read_memory_megabytes("VmHWM") - baseline


def read_memory_megabytes(field: str) -> float:
    """Linux only. `getrusage` would report the parent's peak, which a child inherits."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def sample_frames(frame_count: int) -> Frames:
    """Box K of each frame belongs to a track of TRACK_LENGTH frames."""
    rng = random.Random(0)

    def sample_box(frame: int, index: int) -> Box:
        x = rng.randrange(10, 1700)
        y = rng.randrange(10, 900)
        track = frame // TRACK_LENGTH * BOXES_PER_IMAGE + index
        return Box(CLASSES[track % len(CLASSES)], x, y, x + rng.randrange(9, 99), y + rng.randrange(9, 99), track=track)

    return [[sample_box(frame, index) for index in range(BOXES_PER_IMAGE)] for frame in range(frame_count)]


def create_images(root: Path, directory: str, frames: Frames) -> list[WrittenImage]:
    (root / directory).mkdir(parents=True, exist_ok=True)
    images = [WrittenImage(f"{directory}/{number:06}.jpg", SIZE, boxes) for number, boxes in enumerate(frames, 1)]
    for image in images:
        (root / image.path).touch()
    return images


def create_video(root: Path, frames: Frames) -> dict[int, list[tuple[int, Box]]]:
    """Write a small blank video, and return the frame indices and boxes of each track."""
    with av.open(str(root / "dive.avi"), "w") as container:
        stream = container.add_stream("mpeg4", rate=FRAME_RATE, width=32, height=18)
        for _ in frames:
            container.mux(stream.encode(av.VideoFrame(32, 18, "yuv420p")))
        container.mux(stream.encode())
    tracks: dict[int, list[tuple[int, Box]]] = {}
    for index, boxes in enumerate(frames):
        for box in boxes:
            tracks.setdefault(box.track or 0, []).append((index, box))
    return tracks


def write_rows(path: Path, rows: Iterable[Iterable[Any]], header: str = "") -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        file.write(header and f"{header}\n")
        csv.writer(file).writerows(rows)


def list_corners(box: Box) -> list[float]:
    return [box.x1, box.y1, box.x2, box.y1, box.x2, box.y2, box.x1, box.y2]


def convert_to_corner_and_size(box: Box, scale: float = 1) -> dict[str, float]:
    values = {"x": box.x1, "y": box.y1, "width": box.x2 - box.x1, "height": box.y2 - box.y1}
    return {key: value * scale for key, value in values.items()}


def write_with_writer(format_name: str, root: Path, frames: Frames) -> None:
    writer = get_writer_class(format_name)(root, CLASSES)
    subset = Subset("train", create_images(root, writer.get_image_directory("train"), frames), "train")
    writer.write_subset(subset)
    writer.write_metadata([subset])


def write_labelme(root: Path, frames: Frames) -> None:
    for image in create_images(root, "images", frames):
        shapes = [
            {"label": box.name, "shape_type": "rectangle", "points": [box.edges[:2], box.edges[2:]]}
            for box in image.boxes
        ]
        (root / image.path).with_suffix(".json").write_text(json.dumps({"shapes": shapes}))


def write_biigle(root: Path, frames: Frames) -> None:
    pairs = ((image, box) for image in create_images(root, "images", frames) for box in image.boxes)
    rows = ((id, image.name, box.name, "Rectangle", list_corners(box)) for id, (image, box) in enumerate(pairs))
    write_rows(root / "report.csv", rows, "annotation_id,filename,label_name,shape_name,points")


def write_mot(root: Path, frames: Frames) -> None:
    rows = (
        (int(image.stem), box.track, *convert_to_corner_and_size(box).values(), 1, 1, 1)
        for image in create_images(root, "img1", frames)
        for box in image.boxes
    )
    write_rows(root / "gt/gt.txt", rows)


def write_via(root: Path, frames: Frames) -> None:
    rows = (
        (image.name, json.dumps({"name": "rect", **convert_to_corner_and_size(box)}), json.dumps({"label": box.name}))
        for image in create_images(root, "images", frames)
        for box in image.boxes
    )
    write_rows(root / "via.csv", rows, "filename,region_shape_attributes,region_attributes")


def write_retinanet(root: Path, frames: Frames) -> None:
    images = create_images(root, "images", frames)
    write_rows(root / "boxes.csv", ((image.path, *box.edges, box.name) for image in images for box in image.boxes))


def write_viame_video(root: Path, frames: Frames) -> None:
    tracks = create_video(root, frames)
    rows = ((id, "", index, *box.edges, 1, -1, box.name, 1) for id, keys in tracks.items() for index, box in keys)
    write_rows(root / "dive.csv", rows, f"# metadata,fps: {FRAME_RATE}")


def write_biigle_video(root: Path, frames: Frames) -> None:
    rows = (
        (id, "dive.avi", keys[0][1].name, "Rectangle", points, [index / FRAME_RATE for index, _ in keys])
        for id, keys in create_video(root, frames).items()
        for points in [[list_corners(box) for _, box in keys]]
    )
    write_rows(root / "report.csv", rows, "annotation_id,video_filename,label_name,shape_name,points,frames")


def write_label_studio_video(root: Path, frames: Frames) -> None:
    results = []
    for keys in create_video(root, frames).values():
        sequence = [
            {"frame": index + 1, "time": (index + 1) / FRAME_RATE, **convert_to_corner_and_size(box, 0.05)}
            for index, box in keys
        ]
        sequence[-1]["enabled"] = False
        results.append({"type": "videorectangle", "value": {"labels": [keys[0][1].name], "sequence": sequence}})
    (root / "export.json").write_text(
        json.dumps([{"annotations": [{"result": results}], "data": {"video": "dive.avi"}}])
    )


def write_cvat_video(root: Path, frames: Frames) -> None:
    with (root / "annotations.xml").open("w") as file:
        file.write("<annotations>")
        for id, keys in create_video(root, frames).items():
            file.write(f'<track id="{id}" label="{keys[0][1].name}">')
            for index, box in keys:
                file.write(f'<box frame="{index}" xtl="{box.x1}" ytl="{box.y1}" xbr="{box.x2}" ybr="{box.y2}"/>')
            file.write("</track>")
        file.write("</annotations>")
