"""`halocline predict` beside Ultralytics' `yolo predict`, from the same files to results at the same input size.

Ultralytics is AGPL, so it is no dependency. Only its command is run, from an environment of its own:

    python -m venv ../yolo && ../yolo/bin/pip install ultralytics onnx onnxslim onnxruntime openvino
"""

import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av

from benchmarks.footage import FULL_HD, H264_1080P, HEVC_4K, Footage
from benchmarks.registry import register_benchmark
from benchmarks.scratch import ROOT, Outcome, Project
from halocline.modeling.metadata import read_model_metadata
from halocline.structures.sizes import compute_input_size, round_up_to_padding

YOLO_EXPORTS = {"onnx": "yolo11n.onnx", "openvino": "yolo11n_openvino_model"}
# No analytics, downloads or automatic installation.
OFFLINE_VARIABLES = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
BASELINE = "YOLO11n"

# Analyses an input into an output directory, and returns the outcome and the number of boxes written.
Runner = Callable[[Path, Path], tuple[Outcome, int]]


class Yolo:
    """YOLO11n with random weights, for `class_count` classes and an input of `size` (width, height)."""

    def __init__(self, environment: Path, directory: Path, class_count: int, size: tuple[int, int]) -> None:
        self._executable = environment.absolute() / "bin/yolo"
        self._directory = directory.absolute() / f"yolo-{class_count}-{size[0]}x{size[1]}"
        self._size_option = f"imgsz={size[1]},{size[0]}"
        # With random weights, a score is its level's initial bias: 5 / class_count / 400 at stride 32, and a quarter of
        # that at stride 16. A threshold between them sends every cell of stride 32 to NMS, as several animals would.
        self._threshold = 2.5 / class_count / 400
        if not self._directory.exists():
            self._directory.mkdir(parents=True)
            definition = next(environment.glob("lib/*/site-packages/ultralytics/cfg/models/11/yolo11.yaml")).read_text()
            (self._directory / "yolo11.yaml").write_text(re.sub(r"(?m)^nc: \d+", f"nc: {class_count}", definition))
            self._run("settings", "sync=False")

    def export_model(self, export_format: str) -> str:
        if not (self._directory / YOLO_EXPORTS[export_format]).exists():
            self._run("export", "model=yolo11n.yaml", f"format={export_format}", self._size_option)
        return YOLO_EXPORTS[export_format]

    def predict(self, model: str, source: Path, output_directory: Path) -> tuple[Outcome, int]:
        options = [f"model={model}", f"source={source}", self._size_option, f"conf={self._threshold}", "verbose=False"]
        outputs = ["save=False", "save_txt=True", "save_conf=True", f"project={output_directory}"]
        outcome = self._run("detect", "predict", *options, *outputs)
        return outcome, sum(path.read_bytes().count(b"\n") for path in output_directory.rglob("*.txt"))

    def _run(self, *arguments: str) -> Outcome:
        variables = {**OFFLINE_VARIABLES, "YOLO_CONFIG_DIR": str(self._directory), "PYTHONPATH": ""}
        return Project(self._directory).run(str(self._executable), *arguments, fails=False, **variables)


def run_halocline(model: Path, source: Path, output_directory: Path) -> tuple[Outcome, int]:
    arguments = [str(model.absolute()), str(source), "--out", str(output_directory), "--draw", "none"]
    outcome = Project(output_directory.parent).run("python", "-m", "halocline", "predict", *arguments)
    return outcome, (output_directory / "detections.csv").read_bytes().count(b"\n") - 1


def run_decoder(source: Path, output_directory: Path) -> tuple[Outcome, int]:
    return Project(output_directory.parent).run("python", "-m", "benchmarks.decode_only", str(source)), 0


def build_runners(models: list[Path], environment: Path, exports: list[str], cache: Path) -> dict[str, Runner]:
    """YOLO11n gets the class count and the padded input size of the first of `models`."""
    metadata = read_model_metadata(models[0])
    width, height = map(round_up_to_padding, compute_input_size(metadata.detector, *FULL_HD))
    yolo = Yolo(environment, cache, len(metadata.classes), (width, height))
    runners: dict[str, Runner] = {BASELINE: partial(yolo.predict, "yolo11n.yaml")}
    runners |= {f"{BASELINE}, {name} export": partial(yolo.predict, yolo.export_model(name)) for name in exports}
    return runners | {f"Halocline, {model.stem}": partial(run_halocline, model) for model in models}


def measure_interleaved(
    runners: dict[str, Runner], source: Path, directory: Path, round_count: int
) -> dict[str, tuple[Outcome, int]]:
    """Run each runner in turn, `round_count` times, and return each one's fastest run."""
    samples: dict[str, list[tuple[Outcome, int]]] = {name: [] for name in runners}
    for _ in range(round_count):
        for name, run in runners.items():
            samples[name].append(run(source, directory / "results"))
            shutil.rmtree(directory / "results", ignore_errors=True)
    return {name: min(runs, key=lambda run: run[0].seconds) for name, runs in samples.items()}


def count_source_frames(source: Path) -> int:
    if source.is_dir():
        return len(list(source.iterdir()))
    with av.open(source) as container:
        return container.streams.video[0].frames


@register_benchmark("ultralytics")
def measure_beside_ultralytics(
    directory: Path,
    environment: Path = ROOT.parent / "yolo",
    models: tuple[Path, ...] = (ROOT / "models/detector.safetensors",),
    photographs: Path | None = None,
    cache: Path | None = None,
    exports: tuple[str, ...] = ("onnx", "openvino"),
    frame_counts: tuple[int, int, int] = (900, 600, 270),
    round_count: int = 1,
) -> Iterator[list[str]]:
    """From files to results, with no drawing. YOLO11n has random weights. Start-up is the time for one JPEG"""
    if missing := [path for path in (environment, *models) if not path.exists()]:
        yield [f"Skipped: {missing[0]} does not exist. See docs/speed.md."]
        return
    cache = cache or directory
    footage = Footage(cache, photographs)
    runners = build_runners(list(models), environment, list(exports), cache) | {"decoding alone": run_decoder}
    sources = {"one 1080p JPEG": footage.get_images(1)}
    h264_count, image_count, hevc_count = frame_counts  # 0 omits an input.
    if h264_count:
        sources["1080p H.264"] = footage.get_video(H264_1080P, h264_count)
    if image_count:
        sources["1080p JPEGs"] = footage.get_images(image_count)
    if hevc_count:
        sources["4K HEVC"] = footage.get_video(HEVC_4K, hevc_count)

    ratio_titles = [f"× {BASELINE}", "frames a second after start-up", f"× {BASELINE} after start-up"]
    yield ["input", "program", "seconds", *ratio_titles, "CPU seconds", "peak memory (MB)", "boxes a frame"]
    startup_seconds: dict[str, float] = {}
    for title, source in sources.items():
        frame_count = count_source_frames(source)
        # The first run of each program fills its caches, so it is not the fastest.
        results = measure_interleaved(runners, source, directory, round_count + (not startup_seconds))
        seconds = {name: outcome.seconds for name, (outcome, _) in results.items()}
        rates = {name: (frame_count - 1) / (seconds[name] - startup) for name, startup in startup_seconds.items()}
        startup_seconds = startup_seconds or seconds
        for name, (outcome, box_count) in results.items():
            yield [
                (title if frame_count == 1 else f"{title}, {frame_count:,} frames") if name == BASELINE else "",
                name,
                f"{outcome.seconds:.1f}",
                f"{seconds[BASELINE] / outcome.seconds:.2f}",
                *([f"{rates[name]:.0f}", f"{rates[name] / rates[BASELINE]:.2f}"] if rates else ["", ""]),
                f"{outcome.cpu_seconds:.1f}",
                f"{outcome.megabytes:,.0f}",
                f"{box_count / frame_count:.1f}" if box_count else "",
            ]
