"""The criterion of the loss-weight search, on detections written by hand."""

import pandas as pd
import pytest

from benchmarks.weight_search import build_consensus, compute_agreement


def build_detections(*positions_and_scores):
    rows = [(0, 0, score, x, 0.0, x + 10, 10.0) for x, score in positions_and_scores]
    return pd.DataFrame(rows, columns=["image", "label", "score", "x1", "y1", "x2", "y2"])


def test_the_consensus_keeps_what_most_runs_find():
    """The supports are 0.9, 0.6 and 0.3, whose sum rounds to two boxes."""
    runs = [
        build_detections((0.0, 0.95), (50.0, 0.9)),
        build_detections((1.0, 0.85), (2.0, 0.2), (50.0, 0.9)),
        build_detections((1.0, 0.9), (100.0, 0.9)),
    ]
    consensus = build_consensus(runs)
    assert consensus["x1"].tolist() == [0, 50]
    assert consensus["support"].tolist() == pytest.approx([0.9, 0.6])
    agreements = [compute_agreement(detections, consensus) for detections in [*runs, build_detections((200.0, 0.9))]]
    assert agreements == pytest.approx([100, 100, 100 * 51 / 101, 0])
