"""Files that earlier versions wrote, recorded by record.py, give the same values and boxes."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import halocline
from halocline.config.loading import load_params
from halocline.counting.recount import recount_directory

DIRECTORY = Path(__file__).parent
COMMITS = ["e4e61fe", "2f8fa4d", "a91eac7", "45f5143"]
COMPARED_BOX_COUNT = 10


@pytest.mark.parametrize("commit", COMMITS)
def test_params_keep_their_values(commit):
    path = DIRECTORY / commit / "params.yaml"
    loaded = load_params(path).model_dump()
    stored = YAML(typ="safe").load(
        path.read_text(encoding="utf-8").replace("variant: paper", "variant: binary_entropy")
    )
    for key, value in stored.items():
        assert ({leaf: loaded[key][leaf] for leaf in value} if isinstance(value, dict) else loaded[key]) == value


@pytest.mark.integration
@pytest.mark.parametrize(("commit", "runtime"), [*((commit, "torch") for commit in COMMITS), ("a91eac7", "onnx")])
def test_model_gives_the_boxes_that_its_version_gave(commit, runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("HALOCLINE_RUNTIME", runtime)
    monkeypatch.setattr("halocline.inference.runtimes.user_cache_path", lambda name: tmp_path)
    expected = pd.read_csv(DIRECTORY / commit / "detections.csv").nlargest(COMPARED_BOX_COUNT, "score")
    assert expected.score.nunique() == COMPARED_BOX_COUNT
    detector = halocline.load(
        DIRECTORY / commit / "detector.safetensors", threshold=expected.score.min() - 1e-5, fp32=True, raw=True
    )
    assert type(detector.runtime).__name__.lower() == f"{runtime}runtime"
    detections = detector(DIRECTORY / commit / "image.jpg")
    assert list(detector.classes) == ["echinus", "holothurian", "scallop", "starfish"]
    np.testing.assert_array_equal(detections.labels, expected.label)
    np.testing.assert_allclose(detections.scores, expected.score, atol=1e-5)
    np.testing.assert_allclose(detections.boxes, expected[["x1", "y1", "x2", "y2"]], atol=0.01)


def test_results_and_decisions_give_the_counts_that_their_version_gave(tmp_path):
    with tarfile.open(DIRECTORY / "45f5143/results.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    results = tmp_path / "results"
    names = ("counts.csv", "detections.csv")
    expected = [(results / name).read_bytes() for name in names]
    for name in names:
        (results / name).unlink()
    recount_directory(results, None, False, None, [], None)
    assert [(results / name).read_bytes() for name in names] == expected
    # The model found one scallop, which the stored decision made a starfish.
    assert pd.read_csv(results / "counts.csv").loc[0, ["scallop", "starfish"]].tolist() == [0, 1]
