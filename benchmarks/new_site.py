"""Fine-tuning on a few labelled frames of each of reef's test sites. The existing labels stand in for a person.

    python -m benchmarks.new_site REEF --out DIR [--jobs N] [--runs even:20,all] [--sites site_9870] [--seeds 0]

Each seed trains a parent on reef's other seven sites, without the last sixth of each, on which `old sites` is scored.
Frames come from the first half of a test site's footage, and scores from its last third. The runs are:

    none            the parent
    STRATEGY:COUNT  fine-tuning on the frames that `halocline sample` selects
    all             fine-tuning on the whole first half
    anew            a full training on the old sites and the first halves of all three test sites

The run `even:20` also selects its threshold on two folds of the new frames, as `calibrate` does.
"""

import argparse
import gc
import hashlib
import json
import time
from concurrent.futures import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import site_runs
from benchmarks.site_runs import REEF_SITES, print_table, read_domains
from halocline.config.schema import Params
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.evaluation.count_error import SiteCounts, select_counted_detections, select_thresholds
from halocline.evaluation.folds import build_fold_params, plan_folds, train_on_rows
from halocline.inference.thresholds import DEFAULT_THRESHOLD
from halocline.io.atomic import write_atomic
from halocline.modeling.detector import Detector
from halocline.modeling.serialization import save_model
from halocline.project.fine_tuning_recipe import build_fine_tuning_values
from halocline.sampling.selection import MIN_UNCERTAIN_SCORE, compute_uncertainty, list_candidates
from halocline.structures.tables import Split, renumber_images
from halocline.training.run import TrainingInputs, train

TEST_SITES = ["site_9862", "site_9870", "site_9894"]
CALIBRATED_RUN = "even:20"
STRATEGIES = ("even", "random", "uncertain")
DEFAULT_RUNS = ["anew", *(f"{name}:{count}" for count in (20, 5, 10, 40) for name in STRATEGIES), "all"]
FOLD_COUNT = 2


class Reef:
    """The rows of each part of the data set."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.split, self.classes = read_domains(root, REEF_SITES)
        rows = {site: np.flatnonzero(self.split.images["domain"] == site).tolist() for site in REEF_SITES}
        old_rows = [rows[site] for site in REEF_SITES if site not in TEST_SITES]
        self.training_rows = [row for own in old_rows for row in own[: len(own) * 5 // 6]]
        self.first_halves = {site: rows[site][: len(rows[site]) // 2] for site in TEST_SITES}
        self.scored_rows = {site: rows[site][len(rows[site]) * 2 // 3 :] for site in TEST_SITES}
        self.scored_rows["old sites"] = [row for own in old_rows for row in own[len(own) * 5 // 6 :]]

    def build_inputs(self, params: Params, new_rows: list[int], parent: Path | None) -> TrainingInputs:
        return site_runs.build_inputs(
            params, self.split.select_rows(self.training_rows + new_rows), self.classes, parent
        )

    def detect_rows(self, detector: Detector, rows: list[int]) -> pd.DataFrame:
        detections = site_runs.detect(detector, self.root, self.split.images.iloc[rows])
        return detections.assign(image=np.take(rows, detections["image"]))

    def select_part(self, detections: pd.DataFrame, rows: list[int]) -> tuple[Split, pd.DataFrame]:
        return self.split.select_rows(rows), renumber_images(detections, rows)


def run_training(
    output: Path, params: Params, new_rows: list[int], sites: list[str], parent: Path | None, model_path: Path | None
) -> str:
    """Train, and write detections and times. With `model_path`, save the model and detect in the first halves."""
    reef = Reef(Path(params.data.root))
    inputs = reef.build_inputs(params, new_rows, parent)
    gc.collect()  # See `train_on_rows`.
    start_times = time.perf_counter(), time.process_time()
    detector, metadata, _ = train(params, inputs)
    times = {"seconds": time.perf_counter() - start_times[0], "cpu_seconds": time.process_time() - start_times[1]}
    rows = [row for name in (*sites, "old sites") for row in reef.scored_rows[name]]
    detections = reef.detect_rows(
        detector, rows + [row for site in sites if model_path for row in reef.first_halves[site]]
    )
    if model_path:
        save_model(model_path, detector.cpu(), metadata)
    write_atomic(output.with_suffix(".json"), json.dumps(times).encode())
    site_runs.write_detections(output, detections)
    parts = {name: reef.select_part(detections, reef.scored_rows[name]) for name in (*sites, "old sites")}
    return " ".join(f"{site_runs.compute_map50(*part, reef.classes):.1f}" for part in parts.values())


def run_calibration(output: Path, params: Params, new_rows: list[int], site: str, parent: Path) -> str:
    """Write the detections on `new_rows` of the folds' models."""
    reef = Reef(Path(params.data.root))
    inputs = reef.build_inputs(params, new_rows, parent)
    fold_params = build_fold_params(params, params.train.steps or 1, FOLD_COUNT)
    tables = []
    for fold in plan_folds(Fingerprints(reef.root), inputs.split.images, FOLD_COUNT, [site]):
        detector = train_on_rows(fold_params, inputs, fold.training_rows)
        tables.append(reef.detect_rows(detector, np.take(reef.training_rows + new_rows, fold.held_out_rows).tolist()))
    site_runs.write_detections(output, pd.concat(tables))
    return "done"


def select_frames(reef: Reef, parent_detections: pd.DataFrame, site: str, run: str, seed: int) -> list[int]:
    """Return the rows that `halocline sample` selects from the first half of `site`."""
    rows = reef.first_halves[site]
    if run == "all":
        return rows
    strategy, count = run.split(":")
    counted = select_counted_detections(*reef.select_part(parent_detections, rows))
    scores = counted[counted["score"] >= MIN_UNCERTAIN_SCORE].groupby("image")["score"]
    uncertainty = {index: compute_uncertainty(own.to_numpy()) for index, own in scores}
    groups = list_candidates(len(rows), min(int(count), len(rows)), strategy, np.random.default_rng([seed, 0]))
    return [rows[max(group, key=lambda index: uncertainty.get(index, 0))] for group in groups]


def score_run(reef: Reef, path: Path, site: str, frames: list[int], folds_path: Path | None) -> dict[str, Any]:
    detections = pd.read_parquet(path)
    part, old_part = (reef.select_part(detections, reef.scored_rows[name]) for name in (site, "old sites"))
    counts = SiteCounts(*part, 1)
    record = {
        "AP50": site_runs.compute_map50(*part, reef.classes),
        "count error": counts.compute_errors(DEFAULT_THRESHOLD).relative_error,
        "old sites": site_runs.compute_map50(*old_part, reef.classes),
    }
    if folds_path and folds_path.exists():
        threshold = select_thresholds([SiteCounts(*reef.select_part(pd.read_parquet(folds_path), frames), 1)]).overall
        record |= {"threshold": threshold, "calibrated count error": counts.compute_errors(threshold).relative_error}
    return record | json.loads(path.with_suffix(".json").read_bytes())


def print_results(table: pd.DataFrame) -> None:
    for column, float_format in (("AP50", ".1f"), ("count error", ".2f")):
        by_site = table.pivot_table(column, "run", "site", sort=False)
        deviations = table.pivot_table(column, "run", "site", "std", sort=False).add_suffix(" ±")
        print_table(column, by_site.assign(mean=by_site.mean(axis=1)).join(deviations), float_format)
    means = table.groupby("run", sort=False)[["old sites", "seconds", "cpu_seconds"]].mean()
    print_table("Means over sites and seeds", means.assign(runs=table["run"].value_counts()), ".1f")
    if "threshold" in table:
        columns = ["threshold", "count error", "calibrated count error"]
        print_table(CALIBRATED_RUN, table.dropna(subset="threshold").set_index(["site", "seed"])[columns])


def run_all(arguments: argparse.Namespace, model_directory: Path) -> pd.DataFrame:
    """Return a record for each run, site and seed that has finished."""
    pool = site_runs.RunPool(arguments)
    runs = arguments.runs.split(",")
    directory = arguments.out
    seeds = {
        int(seed): site_runs.build_params(arguments.reef, arguments, int(seed)) for seed in arguments.seeds.split(",")
    }
    full_seeds = {seed: min(seeds) if arguments.one_parent else seed for seed in seeds}
    parents = {seed: model_directory / f"parent-{full_seeds[seed]}.safetensors" for seed in seeds}
    reef = Reef(arguments.reef)
    futures = []
    for seed in sorted(set(full_seeds.values())):
        path = directory / f"none-{seed}.parquet"
        futures += pool.submit(path, run_training, seeds[seed], [], TEST_SITES, None, parents[seed])
    for seed in sorted(set(full_seeds.values())) if "anew" in runs else ():
        rows = [row for site in TEST_SITES for row in reef.first_halves[site]]
        pool.submit(directory / f"anew-{seed}.parquet", run_training, seeds[seed], rows, TEST_SITES, None, None)
    wait(futures)

    results: list[tuple[str, str, int, Path, list[int], Path | None]] = []
    submitted = set()
    for run in ["none", *runs]:
        for seed, params in seeds.items():
            parent_path = directory / f"none-{full_seeds[seed]}.parquet"
            if not parent_path.exists():
                continue
            values = build_fine_tuning_values(params, arguments.steps)
            params = Params.model_validate(params.model_dump() | values)
            for site in arguments.sites.split(","):
                if run in ("none", "anew"):
                    results.append((run, site, seed, directory / f"{run}-{full_seeds[seed]}.parquet", [], None))
                    continue
                frames = select_frames(reef, pd.read_parquet(parent_path), site, run, seed)
                # Runs that select the same frames share their result.
                name = f"{site}-{seed}-{len(frames)}-{hashlib.sha256(json.dumps(frames).encode()).hexdigest()[:6]}"
                path = directory / f"{name}.parquet"
                folds_path = directory / f"{name}-folds.parquet" if run == CALIBRATED_RUN else None
                results.append((run, site, seed, path, frames, folds_path))
                if path not in submitted:
                    submitted.add(path)
                    pool.submit(path, run_training, params, frames, [site], parents[seed], None)
                if folds_path:
                    pool.submit(folds_path, run_calibration, params, frames, site, parents[seed])
    pool.close()
    return pd.DataFrame(
        {"run": run, "site": site, "seed": seed} | score_run(reef, path, site, frames, folds_path)
        for run, site, seed, path, frames, folds_path in results
        if path.exists()
    )


def main() -> None:
    parser = site_runs.build_parser(__doc__)
    parser.add_argument("--runs", default=",".join(DEFAULT_RUNS))
    parser.add_argument("--sites", default=",".join(TEST_SITES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--one-parent", action="store_true", help="run `none` and `anew` with the lowest seed only")
    parser.add_argument("--models", type=Path, help="keeps the parents, without which an interrupted run cannot resume")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        model_directory = arguments.models or Path(directory)
        model_directory.mkdir(parents=True, exist_ok=True)
        table = run_all(arguments, model_directory)
    if len(table):
        print_results(table)


if __name__ == "__main__":
    main()
