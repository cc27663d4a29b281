"""Every command and the Python API, on a small and a large input."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.counting import write_season
from benchmarks.footage import H264_1080P, Footage
from benchmarks.registry import register_benchmark
from benchmarks.scratch import ROOT, Outcome, Project
from benchmarks.synthetic_dataset import write_dataset

HALOCLINE = ("python", "-m", "halocline")
DETECT_IMAGES = "import halocline, pathlib, sys; halocline.load(sys.argv[1])(pathlib.Path(sys.argv[2]).iterdir())"
STREAM_VIDEO = "import halocline, sys\nfor _ in halocline.load(sys.argv[1]).stream(sys.argv[2]): pass"
OPEN_SEASON = (
    "import pathlib, sys; from halocline.review.api import ReviewApi;"
    "ReviewApi(pathlib.Path(sys.argv[1]), 'benchmark').summarise_season()"
)
TITLES = ["CPU s", "wall s", "MB"]

Measurements = Iterator[tuple[str, Outcome]]


def run_data_commands(model: Path, directory: Path, image_count: int) -> Measurements:
    """The images are 640×480 JPEGs with COCO labels, and repeat, so each has near-duplicates."""
    counts = {"north": image_count * 2 // 5, "south": image_count * 2 // 5, "west": image_count // 5}
    write_dataset(directory / "set", (640, 480), counts)
    write_dataset(directory / "new", (480, 360), {"east": image_count})
    truth_path = directory / "new/east/annotations.json"
    boxes = json.loads(truth_path.read_bytes())["annotations"]
    (directory / "found.json").write_text(json.dumps([{**box, "score": 0.9} for box in boxes]))
    shell = Project(directory)
    yield "`inspect`", shell.run(*HALOCLINE, "inspect", "set")
    yield "`init`", shell.run(*HALOCLINE, "init", "project", "--data", "set", "--preset", "default")
    project = Project(directory / "project")
    yield "`finetune`", project.run(*HALOCLINE, "finetune", str(truth_path.parent), "--model", str(model))
    yield "`convert` to YOLO", shell.run(*HALOCLINE, "convert", "set", "--to", "yolo", "--out", "yolo")
    yield "`score`", shell.run(*HALOCLINE, "score", str(truth_path), "found.json")


def run_model_commands(directory: Path, model: Path, images: Path, video: Path) -> Measurements:
    shell = Project(directory)
    predict = (*HALOCLINE, "predict", str(model))
    yield "`predict` on JPEGs, drawing each", shell.run(*predict, str(images), "--out", "images")
    yield "`predict` on video", shell.run(*predict, str(video), "--out", "video")
    yield "`predict` again, with nothing to analyse", shell.run(*predict, str(video), "--out", "video")
    yield "`sample` of 10 frames", shell.run(*HALOCLINE, "sample", str(model), str(video), "--count=10", "--out=sample")
    yield "`halocline.load(…)(paths)`", shell.run("python", "-c", DETECT_IMAGES, str(model), str(images))
    yield "`halocline.load(…).stream(video)`", shell.run("python", "-c", STREAM_VIDEO, str(model), str(video))


def run_results_commands(directory: Path, detection_count: int) -> Measurements:
    write_season(directory / "season", max(1, detection_count // 10_000), detection_count, 10)
    yield "`count`", Project(directory).run(*HALOCLINE, "count", "season")
    yield "`review`, until it has every deployment", Project(directory).run("python", "-c", OPEN_SEASON, "season")


def run_project_commands(directory: Path, model: Path) -> Measurements:
    """These have no large input, or take as long as the training that they start, which has one step here."""
    project = Project.create(directory / "demo", method="deepall", train={"steps": 1})
    project.set(data={"train": ["type1", "type2"]}, demo={"images_per_water": 10, "test_images": 10})
    yield "`--help`", project.run(*HALOCLINE, "--help")
    yield "`upgrade`", project.run(*HALOCLINE, "upgrade")
    yield "`export`", project.run(*HALOCLINE, "export", str(model), "--out", str(directory / "detector.onnx"))
    yield "`dvc repro`, one step", project.run("dvc", "repro")
    yield "`dvc repro`, nothing to do", project.run("dvc", "repro")
    project.commit()
    yield "`compare`, one run of one step", project.run(*HALOCLINE, "compare", "deepall", "--seeds", "1")
    yield "`crossvalidate`, two folds of one step", project.run(*HALOCLINE, "crossvalidate")
    yield "`preset`", project.run(*HALOCLINE, "preset", "robust")


def format_outcome(outcome: Outcome) -> list[str]:
    return [f"{outcome.cpu_seconds:.1f}", f"{outcome.seconds:.1f}", f"{outcome.megabytes:,.0f}"]


@register_benchmark("commands")
def measure_commands(
    directory: Path,
    model: Path = ROOT / "models/detector.safetensors",
    photographs: Path | None = None,
    cache: Path | None = None,
    groups: tuple[str, ...] = ("data", "model", "results", "project"),
    image_counts: tuple[int, int] = (20, 10_000),
    frame_counts: tuple[int, int] = (15, 900),
    detection_counts: tuple[int, int] = (1000, 1_000_000),
) -> Iterator[list[str]]:
    """Each command in a process of its own, start-up included. MB is the peak memory of the largest process"""
    if not model.exists():
        yield [f"Skipped: {model} does not exist. Run `make run`."]
        return
    model = model.absolute()
    footage = Footage(cache or directory / "footage", photographs)

    def run_on_footage(subdirectory: Path, frame_count: int) -> Measurements:
        images = footage.get_images(frame_count)
        return run_model_commands(subdirectory, model, images, footage.get_video(H264_1080P, frame_count))

    yield ["command", "small input", *TITLES, "large input", *TITLES]
    for group, run_commands, counts, unit in (
        ("data", partial(run_data_commands, model), image_counts, "images"),
        ("model", run_on_footage, frame_counts, "1080p frames"),
        ("results", run_results_commands, detection_counts, "detections"),
    ):
        if group in groups:
            runs = []
            for count in counts:
                (subdirectory := directory / f"{group}{count}").mkdir()
                runs.append(run_commands(subdirectory, count))
            for (title, small), (_, large) in zip(*runs, strict=True):
                yield [title, f"{counts[0]:,} {unit}", *format_outcome(small), f"{counts[1]:,}", *format_outcome(large)]
    if "project" in groups:
        for title, outcome in run_project_commands(directory, model):
            yield [title, "30 images", *format_outcome(outcome), *[""] * (1 + len(TITLES))]
