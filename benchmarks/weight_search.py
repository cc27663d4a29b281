"""Choose each adaptation method's loss weight without a target label, and write the rows for `halocline compare`.

Every method trains once with each of WEIGHT_FACTORS times its paper's weight. The detections of all these runs on
`data.adapt` are merged into consensus boxes. A method gets the weight whose run has the highest mAP50 against them.
"""

import argparse
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torchvision.ops import nms

from benchmarks.trials import read_training_data, train_in_process
from halocline.comparison.rows import build_rows
from halocline.evaluation.scores import score_classes
from halocline.inference.engine import detect_images
from halocline.methods.pseudo_labels import COORDINATE_COLUMNS
from halocline.runtime.devices import choose_device, choose_precision
from halocline.structures.boxes import compute_iou
from halocline.training.metric_logger import DivergenceError

PAPER_WEIGHTS = {
    "da_faster": 0.1,
    "swda": 1.0,
    "swda swda.context=true": 1.0,
    "meaa": 1.0,
    "maf": 1.0,
    "scda": 0.1,
    "dd_mrl": 0.1,
    "htcn": 1.0,
    "icr_ccr": 1.0,
    "wst_bsr": 1.0,
}
WEIGHT_FACTORS = (1.0, 0.2, 0.04)
MATCH_IOU = 0.5
MAX_BOXES_PER_IMAGE = 100  # of each run, for the consensus


def detect_with_each_weight(method_row: str, settings: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Return the detections on `data.adapt` by the row of each run that does not diverge."""
    weights = (PAPER_WEIGHTS[method_row] * factor for factor in WEIGHT_FACTORS)
    specs = [f"{method_row} {method_row.split()[0]}.weight={weight:g}" for weight in weights]
    rows = build_rows(Path("params.yaml"), specs, settings, [])
    data = read_training_data(rows[0].params)
    device = choose_device()
    detections = {}
    for row in rows:
        try:
            detector, _ = train_in_process(row.params, data)
        except DivergenceError as error:
            print(f"{row.label}: {error}", file=sys.stderr)
            continue
        precision = choose_precision(row.params.evaluate.precision, device)
        root = Path(row.params.data.root)
        with redirect_stdout(sys.stderr):
            detections[row.label] = detect_images(detector, root, data.splits["adapt"].images, device, precision)
    return detections


def build_consensus(runs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Merge tables of detections into a table of boxes.

    A box's support is the mean, over runs, of the best score among the run's boxes of that class that overlap it. After
    NMS by support, the sum of the supports estimates the number of objects, and that many boxes are kept.
    """
    tables = (table.sort_values("score").groupby("image").tail(MAX_BOXES_PER_IMAGE) for table in runs)
    pooled = pd.concat([table.assign(run=index) for index, table in enumerate(tables)], ignore_index=True)
    boxes = pooled[COORDINATE_COLUMNS].to_numpy(np.float32)
    scores = pooled["score"].to_numpy(np.float32)
    run_indices = pooled["run"].to_numpy()
    support = np.zeros_like(scores)
    is_kept = np.zeros(len(pooled), bool)
    for rows in pooled.groupby(["image", "label"]).indices.values():
        votes = (compute_iou(boxes[rows, None], boxes[None, rows]) >= MATCH_IOU) * scores[rows]
        run_starts = np.unique(run_indices[rows], return_index=True)[1]
        support[rows] = np.maximum.reduceat(votes, run_starts, axis=1).sum(1) / len(runs)
        # Among boxes with equal support, the one with the highest score of its own survives.
        order = np.lexsort([scores[rows], support[rows]]).argsort().astype(np.float32)
        is_kept[rows[nms(torch.from_numpy(boxes[rows]), torch.from_numpy(order), MATCH_IOU).numpy()]] = True
    candidates = pooled.assign(support=support, difficult=False, crowd=False)[is_kept]
    return candidates.nlargest(round(float(candidates["support"].sum())), "support").sort_values("image", kind="stable")


def compute_agreement(detections: pd.DataFrame, consensus: pd.DataFrame) -> float:
    """Return the mAP50 of `detections` against the `consensus` boxes, or 0 if there are none."""
    if consensus.empty:
        return 0.0
    classes = [str(label) for label in range(consensus["label"].max() + 1)]
    return float(score_classes(consensus.reset_index(drop=True), detections, classes)["map50_coco"].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help=f"any of {list(PAPER_WEIGHTS)}; the default is all")
    parser.add_argument("-S", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=250, help="the length of each run")
    parser.add_argument("--jobs", type=int, default=1, help="how many methods run at once")
    parser.add_argument("--out", type=Path, required=True, help="the file for the chosen rows, one a line")
    arguments = parser.parse_args()
    settings = [*arguments.settings, f"train.steps={arguments.steps}"]
    if unknown := [name for name in arguments.methods if name not in PAPER_WEIGHTS]:
        parser.error(f"{unknown[0]!r} is not one of {list(PAPER_WEIGHTS)}")

    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        futures = {
            name: pool.submit(detect_with_each_weight, name, settings) for name in arguments.methods or PAPER_WEIGHTS
        }
    runs_by_method = {}
    for name, future in futures.items():
        if error := future.exception():
            print(f"The search for {name} failed, so its row has the default weight: {error!r}", file=sys.stderr)
        runs_by_method[name] = {} if error else future.result()
    if not any(runs_by_method.values()):
        sys.exit("Every run failed.")
    consensus = build_consensus([table for runs in runs_by_method.values() for table in runs.values()])

    print(f"{len(consensus)} consensus boxes\n\n| run | mAP50 against the consensus | chosen |\n| --- | --- | --- |")
    chosen_rows = []
    for name, runs in runs_by_method.items():
        agreements = {label: compute_agreement(detections, consensus) for label, detections in runs.items()}
        chosen_rows.append(max(agreements, key=agreements.__getitem__, default=name))
        for label, agreement in agreements.items():
            print(f"| `{label}` | {agreement:.1f} | {'yes' if label == chosen_rows[-1] else ''} |")
    arguments.out.write_text("".join(f"{row}\n" for row in chosen_rows))


if __name__ == "__main__":
    main()
