"""Leave-one-site-out on reef's ten sites: the count error with the default thresholds, and warnings of a new scene.

    python -m benchmarks.site_folds REEF --out DIR [--waters WATERS] [--jobs N]

A site's thresholds come from two folds of the nine other sites, as in a project without data.val. Those nine are listed
in an order that gives five held-out sites one fold in common, which saves eight trainings. With WATERS, its seven
classes are counted in type7 at thresholds from two folds of the other six waters.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import site_runs
from benchmarks.scene_warnings import score_warnings
from benchmarks.site_runs import REEF_SITES, print_table, read_domains
from halocline.config.schema import Params
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.evaluation import count_error
from halocline.evaluation.count_error import SiteCounts, count_by_domain
from halocline.evaluation.folds import build_fold_params, plan_folds, train_on_rows
from halocline.inference.thresholds import DEFAULT_THRESHOLD
from halocline.io.atomic import write_atomic
from halocline.structures.tables import Split, renumber_images

WATERS = tuple(f"type{number}" for number in range(1, 8))
FOLD_COUNT = 2


def weigh_sites(sites: Sequence[SiteCounts], errors: Callable[[SiteCounts], np.ndarray]) -> np.ndarray:
    return np.tensordot(count_error.compute_site_weights(sites), [errors(site) for site in sites], 1)


def compute_image_errors(site: SiteCounts) -> np.ndarray:
    """Return (classes, thresholds): each class's absolute count errors, summed over the images."""
    expected = count_error.count_objects(site.boxes, site.shape)
    kept = (site.detections[site.detections["score"] >= threshold] for threshold in count_error.THRESHOLDS)
    return np.column_stack([np.abs(count_error.count_objects(rows, site.shape) - expected).sum(0) for rows in kept])


# Each gives the (classes, thresholds) costs that a rule minimises.
RULES: dict[str, Callable[[Sequence[SiteCounts]], np.ndarray]] = {
    "site totals": lambda sites: weigh_sites(sites, lambda site: np.abs(site.compute_total_errors())),
    "grand total": lambda sites: np.abs(sum(site.compute_total_errors() for site in sites)),
    "image counts": lambda sites: weigh_sites(sites, compute_image_errors),
}


class Trial(NamedTuple):
    """One held-out domain of a data set."""

    root: Path
    domains: tuple[str, ...]
    held_out: str
    training_domains: list[str]  # in the order of data.train

    def get_model_path(self, directory: Path) -> Path:
        return directory / f"without-{self.held_out}.parquet"

    def get_fold_path(self, directory: Path, fold_domains: Sequence[str]) -> Path:
        return directory / f"fold-{'-'.join(sorted(fold_domains))}.parquet"


def list_trials(arguments: argparse.Namespace) -> Iterator[Trial]:
    halves = REEF_SITES[::2], REEF_SITES[1::2]
    for site in arguments.sites.split(","):
        own_half, other_half = halves if site in halves[0] else halves[::-1]
        pairs = zip_longest(other_half, (name for name in own_half if name != site))
        yield Trial(arguments.reef, REEF_SITES, site, [name for pair in pairs for name in pair if name])
    if arguments.waters:
        yield Trial(arguments.waters, WATERS, WATERS[-1], list(WATERS[:-1]))


def find_rows(split: Split, domains: Sequence[str]) -> np.ndarray:
    rows = split.images.groupby("domain").indices
    return np.concatenate([rows[name] for name in domains])


def run_model(output: Path, trial: Trial, params: Params, domains: list[str], is_fold: bool) -> str:
    """Train on `domains`, and write the detections on every other domain. For a full model, score the warnings too."""
    split, classes = read_domains(trial.root, trial.domains)
    training_rows = find_rows(split, domains)
    detector = train_on_rows(params, site_runs.build_inputs(params, split, classes), training_rows)
    rows = find_rows(split, [name for name in trial.domains if name not in domains])
    truth = split.select_rows(rows)
    detections = site_runs.detect(detector, trial.root, truth.images)
    site_runs.write_detections(output, detections.assign(image=rows[detections["image"]]))
    if not is_fold and trial.domains == REEF_SITES:
        scores = score_warnings(detector, trial.root, split.images.iloc[training_rows], truth.images, detections)
        write_atomic(output.with_suffix(".json"), json.dumps(scores).encode())
    return f"mAP50 {site_runs.compute_map50(truth, detections, classes):.1f}"


def count_in_folds(trial: Trial, directory: Path, fingerprints: Fingerprints) -> list[SiteCounts]:
    """Return the counts on which `calibrate` selects the thresholds of `trial`, or none if a fold has not been run."""
    split, classes = read_domains(trial.root, trial.domains)
    rows = find_rows(split, trial.training_domains)
    sites: list[SiteCounts] = []
    for fold in plan_folds(fingerprints, split.select_rows(rows).images, FOLD_COUNT):
        path = trial.get_fold_path(directory, split.images["domain"].iloc[rows[fold.training_rows]].unique().tolist())
        if not path.exists():
            return []
        held_out = rows[fold.held_out_rows]
        detections = renumber_images(pd.read_parquet(path), held_out)
        sites += count_by_domain(split.select_rows(held_out), detections, len(classes)).values()
    return sites


def print_results(trials: Sequence[Trial], directory: Path) -> None:
    trials = [trial for trial in trials if trial.get_model_path(directory).exists()]
    fingerprints = {trial.root: Fingerprints(trial.root) for trial in trials}
    counts, map50 = {}, {}
    for trial in trials:
        split, classes = read_domains(trial.root, trial.domains)
        rows = find_rows(split, [trial.held_out])
        tables = split.select_rows(rows), renumber_images(pd.read_parquet(trial.get_model_path(directory)), rows)
        counts[trial.held_out] = SiteCounts(*tables, len(classes))
        map50[trial.held_out] = site_runs.compute_map50(*tables, classes)

    records = []
    for trial in trials:
        site = counts[trial.held_out]
        sources = {"folds": count_in_folds(trial, directory, fingerprints[trial.root])}
        if trial.held_out in REEF_SITES:  # as `crossvalidate`, whose other models have trained on this site
            sources["crossvalidate"] = [counts[name] for name in trial.training_domains if name in counts]
        choices = {"0.5": [DEFAULT_THRESHOLD]}
        for source, sites in sources.items():
            for rule, compute_costs in RULES.items() if sites else ():
                thresholds = count_error.minimise_costs(compute_costs(sites), sites)
                choices[f"{source}, {rule}"] = [thresholds.overall]
                if len(thresholds.by_class) > 1:
                    choices[f"{source}, {rule}, by class"] = thresholds.by_class
        for name, values in choices.items():
            indices = count_error.THRESHOLDS.searchsorted(np.broadcast_to(values, site.shape[1]))
            class_errors = site.compute_total_errors()[np.arange(site.shape[1]), indices]
            class_bias = np.mean(np.abs(class_errors) / site.labelled_totals.clip(min=1))
            record = {
                "site": trial.held_out,
                "thresholds": name,
                "threshold": np.mean(values),
                "class_bias": class_bias,
            }
            records.append(record | site.compute_errors(values)._asdict())
    if not records:
        return
    table = pd.DataFrame(records)
    reef = table[table["site"].isin(REEF_SITES)]
    for column in ("threshold", "bias"):
        by_site = reef.pivot_table(column, "site", "thresholds", sort=False)
        print_table(f"Reef: {column}", by_site.assign(AP50=pd.Series(map50)))
    absolute = reef.set_index("thresholds")[["bias", "relative_error", "maxn_error"]].abs().groupby(level=0, sort=False)
    print_table(
        "Reef: absolute errors over the sites", absolute.median().join(absolute.mean().add_suffix(", mean")), ".3f"
    )
    medians = np.median([np.abs(counts[name].compute_bias_curve()) for name in reef["site"].unique()], 0)
    print(f"\nIn hindsight, {count_error.THRESHOLDS[medians.argmin()]} has the lowest median bias: {medians.min():.3f}")
    print_table("Waters", table[table["site"] == WATERS[-1]].set_index("thresholds"), ".3f")

    paths = {trial.held_out: trial.get_model_path(directory).with_suffix(".json") for trial in trials}
    warnings = pd.DataFrame({name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}).T
    errors = pd.DataFrame({"100 - AP50": 100 - pd.Series(map50)})
    errors["count error at 0.5"] = reef[reef["thresholds"] == "0.5"].set_index("site")["relative_error"]
    print_table("Warnings", warnings.join(errors))
    correlations = warnings.join(errors).corr("spearman").loc[warnings.columns, errors.columns]
    print_table("Spearman's rank correlation with the error", correlations)


def main() -> None:
    parser = site_runs.build_parser(__doc__)
    parser.add_argument("--waters", type=Path)
    parser.add_argument("--sites", default=",".join(REEF_SITES), help="those to hold out")
    arguments = parser.parse_args()
    pool = site_runs.RunPool(arguments)
    trials = list(list_trials(arguments))
    folds = {}
    for trial in trials:
        params = site_runs.build_params(trial.root, arguments)
        pool.submit(trial.get_model_path(arguments.out), run_model, trial, params, trial.training_domains, False)
        fold_params = build_fold_params(params, arguments.steps, FOLD_COUNT)
        for domains in (trial.training_domains[index::FOLD_COUNT] for index in range(FOLD_COUNT)):
            folds[trial.get_fold_path(arguments.out, domains)] = trial, fold_params, domains
    for path, task in folds.items():
        pool.submit(path, run_model, *task, True)
    pool.close()
    print_results(trials, arguments.out)


if __name__ == "__main__":
    main()
