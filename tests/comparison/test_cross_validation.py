"""`halocline crossvalidate`, on a shell pipeline that copies prepared detections."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from benchmarks.scratch import ROOT
from halocline.comparison.cross_validation import build_fold_rows
from halocline.config.loading import load_params
from halocline.config.presets import write_values
from halocline.errors import HaloclineError
from halocline.structures.tables import write_classes, write_split
from tests.evaluation.test_calibration import DETECTION_COLUMNS, build_split, get_edges
from tests.helpers.results import run_command

PIPELINE = """
stages:
  evaluate:
    cmd: sh code/fold.sh
    params: [seed, data]
    deps: [code]
    outs: [data/tables/test, data/tables/classes.json, data/detections/test.parquet]
    metrics:
      - metrics/summary.json: {cache: false}
"""
FOLD_SCRIPT = """
site=$(sed -n 's/^  test: \\[\\([^]]*\\)].*/\\1/p' params.yaml)
echo "$site" >> "$DVC_ROOT/data/calls"
mkdir -p data/tables data/detections
cp -r "code/$site" data/tables/test
cp "code/$site/classes.json" data/tables
cp "code/$site/detections.parquet" data/detections/test.parquet
echo '{"map50": 80, "map": 1, "domains": {}}' > metrics/summary.json
"""


def test_a_fold_holds_out_one_site_and_never_reads_the_test_domains(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_bytes((ROOT / "params.yaml").read_bytes())
    data = {"train": ["007", "target:b c", "d"], "test": ["t"], "adapt": ["root:d"], "target_root": "labelled"}
    write_values(path, {"data": data, "evaluate": {"score_threshold": 0.9}})
    folds = [row.params for row in build_fold_rows(path, [], ["train.steps=7"])]
    assert [(fold.data.train, fold.data.test, fold.data.adapt) for fold in folds] == [
        (["target:b c", "d"], ["root:007"], ["root:d"]),
        (["007", "d"], ["target:b c"], ["root:d"]),
        (["007", "target:b c"], ["root:d"], []),
    ]
    assert {(fold.train.steps, fold.evaluate.score_threshold) for fold in folds} == {(7, None)}
    parent = ROOT / "tests/stored_formats/a91eac7/detector.safetensors"
    for sites, settings, message in (
        (["t", "d"], [], "not in data.train"),
        (["d"], [], "at least 2 sites"),
        ([], [f"train.init_from={parent}"], "would not be unseen"),
    ):
        with pytest.raises(HaloclineError, match=message):
            build_fold_rows(path, sites, settings)


@pytest.mark.integration
def test_each_site_is_counted_at_a_threshold_from_the_other_sites(shell_project):
    """Each site has one object, a detection of it at 0.9, and a false positive with a score of its own."""
    false_scores = {"a": 0.605, "b": 0.705, "$c$": 0.805}
    Path("dvc.yaml").write_text(PIPELINE)
    Path("code/fold.sh").write_text(FOLD_SCRIPT)
    for site, score in false_scores.items():
        classes = ["ray", "eel"] if site == "b" else ["eel"]  # A fold's labels depend on its training sites.
        eel = classes.index("eel")
        write_split(build_split(1, [(0, eel, *get_edges(0), False, False)]), Path("code", site))
        write_classes(classes, Path("code", site, "classes.json"))
        rows = [(0, eel, 0.9, *get_edges(0)), (0, eel, score, *get_edges(1))]
        pd.DataFrame(rows, columns=DETECTION_COLUMNS).to_parquet(Path("code", site, "detections.parquet"))
    write_values(Path("params.yaml"), {"data": {"train": list(false_scores)}})
    shell_project.commit()

    run_command("crossvalidate")
    folds = pd.read_csv("metrics/crossvalidate/folds.csv")
    assert folds[["site", "threshold", "count_bias", "maxn_error", "default_count_bias"]].to_numpy().tolist() == [
        ["a", 0.81, 0, 0, 1],
        ["b", 0.81, 0, 0, 1],
        ["$c$", 0.71, 1, 1, 1],
    ]
    assert "$c$" in ElementTree.parse("metrics/crossvalidate/count_bias.svg").getroot().itertext()
    assert load_params(Path("params.yaml")).evaluate.score_threshold is None
    assert "bias is 0%, and 100% at 0.5" in run_command("crossvalidate", "--apply")
    assert load_params(Path("params.yaml")).evaluate.score_threshold == 0.81
    assert Path("data/calls").read_text().split() == list(false_scores)
