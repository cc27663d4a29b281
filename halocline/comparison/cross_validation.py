"""Leave-one-site-out: a row of a comparison for each held-out training domain, and the scores of its runs."""

import json
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from halocline.comparison.rows import Row, build_rows
from halocline.comparison.runs import Run
from halocline.config.data import UNSET_TARGET_ROOT
from halocline.config.parent_model import find_seen_domains, locate_parent_model
from halocline.errors import HaloclineError
from halocline.evaluation.count_error import SiteCounts
from halocline.io.git import run_git
from halocline.structures.tables import Split

MIN_SITE_COUNT = 2


class FoldResult(NamedTuple):
    site: str
    seed: int
    image_count: int
    leaked_image_count: int  # duplicates of the fold's training images
    map50: float
    counts: SiteCounts


def build_fold_rows(params_path: Path, sites: Sequence[str], settings: Sequence[str]) -> list[Row]:
    """Return a row, labelled with its site, for each of `sites` or else of data.train. `settings` are `key=value`.

    A fold does not read data.test, and does not adapt to a domain with the name of its site.
    """
    params = build_rows(params_path, [], settings, [])[0].params
    data = params.data
    sites = list(dict.fromkeys(sites or data.train))
    if unknown := [site for site in sites if site not in data.train]:
        raise HaloclineError(f"{unknown[0]!r} is not in data.train. Choose from {', '.join(data.train)}.")
    if len(sites) < MIN_SITE_COUNT:
        raise HaloclineError(
            f"Cross-validation needs at least {MIN_SITE_COUNT} sites, but has only {sites[0]!r}. List each site as a "
            "domain of its own in data.train."
        )
    init_from = params.train.init_from
    if init_from and (seen := find_seen_domains(locate_parent_model(init_from, params_path.parent), sites)) != []:
        cause = f"was trained on {seen[0]!r}" if seen else "does not record its training domains"
        raise HaloclineError(
            f"The model in train.init_from {cause}, so a held-out site would not be unseen. Name only sites that are "
            "new to it, or pass -S train.init_from=null with the steps and rate of a full training."
        )
    has_target_root = Path(data.target_root) != Path(UNSET_TARGET_ROOT)
    rows = []
    for site in sites:
        test_name = f"root:{site}" if has_target_root and not site.startswith(("root:", "target:")) else site
        values = {
            "data.train": [name for name in data.train if name != site],
            "data.test": [test_name],
            "data.adapt": [name for name in data.adapt if name != test_name],
            "evaluate.score_threshold": None,
            "evaluate.class_thresholds": [],
        }
        assignments = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
        (row,) = build_rows(params_path, [], [*settings, *assignments], [])
        rows.append(Row(site, False, row.params, row.params_text))
    return rows


def read_fold_results(runs: Sequence[Run]) -> tuple[list[FoldResult], list[str]]:
    """Return the results of finished `runs`, and the classes of their labels. A fold's own classes may be fewer."""
    outputs = [_read_fold_outputs(run) for run in runs]
    classes = list(dict.fromkeys(name for _, _, own_classes in outputs for name in own_classes))
    results = []
    for run, (truth, detections, own_classes) in zip(runs, outputs, strict=True):
        assert run.summary is not None
        labels = pd.Index(classes).get_indexer(pd.Index(own_classes))
        boxes, detections = (table.assign(label=labels[table["label"]]) for table in (truth.boxes, detections))
        counts = SiteCounts(Split(truth.images, boxes), detections, len(classes))
        leaked_count = run.summary.get("leaked_images", 0)
        results.append(
            FoldResult(run.row.label, run.seed, len(truth.images), leaked_count, run.summary["map50"], counts)
        )
    return results, classes


def _read_fold_outputs(run: Run) -> tuple[Split, pd.DataFrame, list[str]]:
    """Return the labels, detections and class names that the experiment of `run` left in DVC's cache."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    refs = run_git(Path(), "for-each-ref", "--format=%(objectname) %(refname)", "refs/exps").splitlines()
    commit = next(line.split()[0] for line in refs if line.endswith(f"/{run.name}"))
    table_paths = ["tables/test/images.parquet", "tables/test/boxes.parquet", "detections/test.parquet"]
    class_paths = ["tables/classes.json", "tables/test/extra_classes.json"]
    try:
        files = DVCFileSystem(str(Path.cwd()), rev=commit, skip_instance_cache=True)
        images, boxes, detections = (
            pd.read_parquet(BytesIO(files.read_bytes(f"/data/{path}"))) for path in table_paths
        )
        classes = [name for path in class_paths for name in json.loads(files.read_bytes(f"/data/{path}"))]
        files.repo.close()
    except (DvcException, OSError):
        raise HaloclineError(
            f"DVC's cache lacks the detections of the experiment {run.name}. Run `dvc exp remove {run.name}`, and then "
            "this command again."
        ) from None
    return Split(images, boxes), detections, classes
