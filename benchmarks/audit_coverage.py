"""The coverage and width of MeanCount's 95% interval, over simulated audits of real detections on the reef data set.

python -m benchmarks.audit_coverage MODEL REEF_DIRECTORY [--sites 9862 9870 9894]

Every reef frame has a fish. For sparse counts, each cell of a grid over the frame is taken as a frame of its own.
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from benchmarks.count_accuracy import TEST_SITES, predict_sites
from halocline.counting.intervals import RECOMMENDED_AUDIT_FRAMES, estimate_mean_count
from halocline.counting.recount import iterate_counts
from halocline.counting.results import open_results
from halocline.counting.store import stack_boxes

GRID_SIDES = (1, 2, 4, 8)
AUDIT_COUNT = 1000
# The frames are drawn with replacement, as from a long deployment, so that a site's few frames make nothing easier.
DEPLOYMENT_FRAME_COUNT = 10**6


def count_in_cells(boxes_by_frame: Sequence[np.ndarray], size: np.ndarray, side: int) -> np.ndarray:
    """Return the number of box centres in each cell of each frame's `side`×`side` grid."""
    cells = [
        ((boxes[:, :2] + boxes[:, 2:]) / 2 / size * side).astype(int).clip(0, side - 1) for boxes in boxes_by_frame
    ]
    return np.concatenate([np.bincount(each @ (1, side), minlength=side**2) for each in cells])


def simulate_audits(
    true_counts: np.ndarray, detected_counts: np.ndarray, audit_count: int = AUDIT_COUNT
) -> dict[str, tuple[float, float]]:
    """Return the coverage and mean width of the interval, and of two that use only the checked frames."""
    size = RECOMMENDED_AUDIT_FRAMES
    samples = np.random.default_rng(0).integers(len(true_counts), size=(audit_count, size))
    checked = true_counts[samples]

    def compute_limits(detected: np.ndarray) -> np.ndarray:
        mean = detected.mean()
        pairs = zip(checked, detected[samples], strict=True)
        return np.array([estimate_mean_count(*pair, mean, DEPLOYMENT_FRAME_COUNT)[1:] for pair in pairs]).T

    margins = stdtrit(size - 1, 0.975) * checked.std(1, ddof=1) / np.sqrt(size)
    limits = {
        "with the detector": compute_limits(detected_counts),
        "checked frames alone": compute_limits(np.zeros_like(detected_counts)),
        "Student's t, checked frames alone": np.array([(checked.mean(1) - margins).clip(0), checked.mean(1) + margins]),
    }
    truth = true_counts.mean()
    return {
        name: (np.mean((low <= truth) & (truth <= high)), np.mean(high - low)) for name, (low, high) in limits.items()
    }


def measure_coverage(
    results_directory: Path, true_boxes: Mapping[str, Sequence[np.ndarray]]
) -> Iterator[dict[str, str]]:
    for counts in iterate_counts(open_results(results_directory)):
        data = counts.data
        size = data.frames[["width", "height"]].to_numpy()[0]
        boxes = stack_boxes(data.detections)
        detected_boxes = [boxes[counts.select_boxes(index)] for index in range(len(data.frames))]
        for side in GRID_SIDES:
            true_counts = count_in_cells(true_boxes[data.deployment.name], size, side)
            detected_counts = count_in_cells(detected_boxes, size, side)
            is_constant = not true_counts.std() or not detected_counts.std()
            outcomes = simulate_audits(true_counts, detected_counts)
            yield {
                "site": data.deployment.name,
                "grid": f"{side}×{side}",
                "true mean": f"{true_counts.mean():.3f}",
                "detector's mean": f"{detected_counts.mean():.3f}",
                "correlation": "" if is_constant else f"{np.corrcoef(true_counts, detected_counts)[0, 1]:.2f}",
                **{name: f"{coverage:.1%}, {width:.3f}" for name, (coverage, width) in outcomes.items()},
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model that was not trained on --sites")
    parser.add_argument("reef_directory", type=Path, help="the directory that holds site_9862 and the other sites")
    parser.add_argument("--sites", nargs="+", default=TEST_SITES)
    parser.set_defaults(frame_rate=10, every=1)
    with tempfile.TemporaryDirectory() as directory:
        true_boxes = predict_sites(parser.parse_args(), Path(directory))
        rows = list(measure_coverage(Path(directory, "results"), true_boxes))
    for cells in (rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
