"""The whole pipeline, through the commands that the README shows."""

import json
import shutil

import pandas as pd
import pytest

from benchmarks.scratch import ROOT, Project, copy
from halocline.config.presets import load_preset_params
from halocline.io.tensor_file import read_metadata
from halocline.style.vectors import read_vectors
from tests.helpers.pipeline import STAGES, STYLE_STAGES, list_executed_stages, list_outputs
from tests.helpers.processes import ForkedProcess, run_stage

pytestmark = pytest.mark.integration


def read_metrics(project, name):
    return json.loads((project.directory / f"metrics/{name}.json").read_bytes())


def test_outputs_of_a_run(built):
    summary = read_metrics(built, "summary")
    assert list(summary["domains"]) == ["type3", "type7"]
    assert summary["map50"] == summary["domains"]["type7"]["map50_coco"]
    rows, labels = read_vectors(built.directory / "data/domain_labels.parquet")
    assert rows.tolist() == list(range(6 * 9))
    assert labels.shape[1] == 6 * 3  # fewer styles than K
    assert abs(labels.sum(1) - 1).max() < 1e-5
    assert pd.read_csv(built.directory / "metrics/discriminator.csv")["step"].tolist() == [1, 2, 3]
    model = read_metadata(built.directory / "models/detector.safetensors")
    assert model["training"]["components"] == ["scg", "domain_adversary"]
    assert summary["adapt_overlap"] == 0
    # Precision, count bias, curves, t-SNE, SCG*, base domains, AdaIN and soft labels.
    assert (built.directory / "metrics/report.html").read_text(encoding="utf-8").count("data:image/png;base64") == 8


def test_a_second_run_rebuilds_nothing(project):
    assert list_executed_stages(project.run("dvc", "repro")) == []
    assert project.run("git", "status", "--porcelain").output == ""
    assert len(project.run("git", "ls-files").output.split()) <= 40


def test_a_train_parameter_reruns_nothing_upstream_and_the_diffs_show_it(project):
    outcome = project.run("dvc", "exp", "run", "-S", "train.lr=1e-5", "-S", "train.steps=2")
    assert list_executed_stages(outcome) == ["train", "calibrate", "evaluate", "report"]
    diff = json.loads(project.run("dvc", "metrics", "diff", "--all", "--json").output)
    assert diff["metrics/summary.json"]["map50"]["new"] == read_metrics(project, "summary")["map50"]
    assert "old" in diff["metrics/summary.json"]["map50"]
    plots = json.loads(project.run("dvc", "plots", "diff", "--json").output)
    assert not plots.get("errors")
    assert set(plots["data"]) == {"Total loss", "Detection losses", "Discriminator accuracy"}
    assert all(set(plot[0]["revisions"]) == {"HEAD", "workspace"} for plot in plots["data"].values())


def test_a_queued_deepall_experiment_leaves_the_workspace_and_skips_the_style_work(project):
    settings = ["-S", "method=deepall", "-S", "scg.enabled=false"]
    project.run("dvc", "exp", "run", "--queue", "--name", "plain", *settings, "train")
    project.run("dvc", "exp", "run", "--run-all")
    assert project.run("git", "status", "--porcelain").output == ""
    project.run("dvc", "exp", "apply", "plain")
    assert read_metadata(project.directory / "models/weights.safetensors")["training"]["components"] == []
    assert read_metrics(project, "domain_labels") == {}
    assert len(read_vectors(project.directory / "data/style_stats.parquet")[0]) == 0
    assert not json.loads(project.run("dvc", "plots", "diff", "--json").output).get("errors")
    for stage in ("prepare", *STYLE_STAGES):
        assert " torch\n" not in project.run("python", "-X", "importtime", "-m", f"stages.{stage}").output


def test_an_unknown_key_is_named_even_when_nothing_else_changed(project):
    project.set(sede=1)
    output = project.run("dvc", "repro", fails=True).output
    assert "sede is not a parameter. Did you mean seed?" in output
    assert "Traceback" not in output


def test_a_misspelt_backbone_stops_the_first_stage(project):
    output = project.run(
        "dvc", "exp", "run", "-S", "seed=1", "-S", "detector.backbone=resnet50.tv_1k", fails=True
    ).output
    assert "detector.backbone is 'resnet50.tv_1k'" in output
    assert output.count("Running stage") == 1


def test_moving_the_data_set_trains_nothing_and_neither_do_test_labels(project, tmp_path):
    root = shutil.move(project.directory / "data/demo", tmp_path / "dives")
    project.set(data={"root": str(root)})
    assert list_executed_stages(project.run("dvc", "repro", "evaluate")) == ["ingest"]

    for stem in (root / "VOC2007/ImageSets/type7.txt").read_text().split():
        (root / f"VOC2007/Annotations/{stem}.xml").unlink()
    assert list_executed_stages(project.run("dvc", "repro", "calibrate")) == ["ingest"]
    assert "Cannot score domain 'type7'" in ForkedProcess(project.directory, (run_stage, "evaluate")).wait().output


def test_in_a_checkout_an_edit_reruns_the_stages_that_use_it_and_experiments_use_their_snapshot(project):
    library = project.directory / "halocline"
    copy(ROOT / "halocline", library)
    project.commit()
    for name in ("formats/voc.py", "reporting/report.html.j2"):
        (library / name).write_bytes((library / name).read_bytes() + b"\n")
    assert list_executed_stages(project.run("dvc", "repro")) == ["ingest", "report"]

    with (library / "methods/losses/reversal.py").open("a") as file:
        file.write("raise SystemExit('the edited loss')\n")
    output = project.run("dvc", "exp", "run", "--temp", fails=True).output
    assert "the edited loss" in output
    assert "failed to reproduce 'train'" in output


def test_a_clone_that_pulls_has_nothing_to_rebuild(project, tmp_path):
    project.run("dvc", "remote", "add", "--default", "lab", str(tmp_path / "remote"))
    project.commit()
    project.run("dvc", "push")
    project.run("git", "clone", "-q", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull")
    for name in (output for stage in STAGES for output in list_outputs(stage)):
        if (project.directory / name).is_file():
            assert (clone.directory / name).read_bytes() == (project.directory / name).read_bytes(), name
    assert list_executed_stages(clone.run("dvc", "repro")) == []
    assert json.loads(clone.run("dvc", "status", "--json").output) == {"prepare": ["always changed"]}


def test_the_papers_preset_trains(project):
    """Its detector, optimiser and λ, on small images: at full size a step takes seconds."""
    project.write_params(load_preset_params("s-uodac2020"))
    project.set(data={"root": "data/demo"}, detector={"long_side": 160, "short_side": 128}, train={"epochs": 1})
    result = ForkedProcess(project.directory, (run_stage, "train")).wait()
    assert result.status == 0, result.output
    model = read_metadata(project.directory / list_outputs("train")[0])
    assert (model["detector"]["backbone"], model["training"]["steps"]) == ("resnet50.tv_in1k", 2)
