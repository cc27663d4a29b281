"""What `new_site` and `site_folds` share: many short trainings in a pool of processes, with resumable results."""

import argparse
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd
from tabulate import tabulate

from benchmarks.__main__ import describe_hardware
from halocline.config.schema import Params
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.evaluation.scores import score_classes
from halocline.inference.engine import detect_images
from halocline.io.atomic import write_atomic
from halocline.modeling.detector import Detector
from halocline.runtime.allocator import configure_allocator
from halocline.runtime.devices import choose_device, choose_precision
from halocline.structures.tables import Split
from halocline.style.views import sample_views
from halocline.training.run import TrainingInputs

REEF_SITES = tuple(f"site_{number}" for number in (7117, 9852, 9862, 9866, 9870, 9892, 9894, 9898, 9907, 9908))
EXTRAS = ["colour_norm", "zoom", "weather"]
MAX_STORED_DETECTIONS = 200  # per image, by descending score; an undertrained model gives thousands


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reef", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="for raw results; a run that it has is not repeated")
    parser.add_argument("--weights", type=Path, default=Path("weights"), help="as weights_dir")
    parser.add_argument("--steps", type=int, default=1000, help="of a full training")
    parser.add_argument(
        "--jobs", type=int, default=1, help="the number of processes; 0 only prints the tables of --out"
    )
    return parser


def build_params(root: Path, arguments: argparse.Namespace, seed: int = 0) -> Params:
    """Return the preset `robust` without DSP's adversary."""
    values = {"data": {"root": str(root)}, "weights_dir": str(arguments.weights), "train": {"steps": arguments.steps}}
    return Params.model_validate(values | {"seed": seed, "method": "deepall", "extras": EXTRAS})


@cache
def read_domains(root: Path, domains: tuple[str, ...]) -> tuple[Split, list[str]]:
    """Return the tables of `domains`, and their classes."""
    with redirect_stdout(StringIO()):
        reading = read_tables(DataSet(root), {"train": list(domains)})
    return reading.splits["train"], list(reading.classes)


def build_inputs(params: Params, split: Split, classes: list[str], parent: Path | None = None) -> TrainingInputs:
    return TrainingInputs(
        split, classes, sample_views(split.images, params.scg, params.seed), None, Path(), parent=parent
    )


def detect(detector: Detector, root: Path, images: pd.DataFrame) -> pd.DataFrame:
    device = choose_device()
    return detect_images(detector, root, images, device, choose_precision("auto", device))


def compute_map50(truth: Split, detections: pd.DataFrame, classes: Sequence[str]) -> float:
    return float(score_classes(truth.boxes, detections, classes)["map50_coco"].mean())


def write_detections(path: Path, detections: pd.DataFrame) -> None:
    detections = detections.groupby("image").head(MAX_STORED_DETECTIONS)
    compact = detections.astype(dict.fromkeys(["score", "x1", "y1", "x2", "y2"], "float32"))
    write_atomic(path, compact.to_parquet(index=False, compression="zstd"))


def print_table(title: str, table: pd.DataFrame, float_format: str = ".2f") -> None:
    rows = table.reset_index().to_dict("list")
    print(f"\n{title}\n\n{tabulate(rows, 'keys', 'github', floatfmt=float_format)}", flush=True)


class RunPool:
    """Runs functions in `--jobs` processes, and prints a line for each. A failure does not stop the others."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        arguments.out.mkdir(parents=True, exist_ok=True)
        self._start_time = monotonic()
        self._executor = None
        if arguments.jobs:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
            self._executor = ProcessPoolExecutor(arguments.jobs, context, configure_allocator)
            self.submit(arguments.out / "hardware.txt", _write_hardware)

    def submit(self, output: Path, function: Callable[..., str], *arguments: Any) -> list[Future[None]]:
        """Schedule `function(output, *arguments)` unless `output` exists. It must write `output` last."""
        if not self._executor or output.exists():
            return []
        return [self._executor.submit(_run_quietly, self._start_time, output, function, arguments)]

    def close(self) -> None:
        """Wait for every run."""
        if self._executor:
            self._executor.shutdown()


def _write_hardware(output: Path) -> str:
    output.write_text(text := describe_hardware())
    return text


def _run_quietly(start_time: float, output: Path, function: Callable[..., str], arguments: Sequence[Any]) -> None:
    try:
        with redirect_stdout(StringIO()):
            line = function(output, *arguments)
    except Exception:
        line = f"FAILED\n{traceback.format_exc()}"
    print(f"{monotonic() - start_time:4.0f} s {output.stem}: {line}", file=sys.stderr, flush=True)
