"""A stage fails if an input changes while it runs."""

import os
import shutil
from pathlib import Path

import pytest

from halocline.config.presets import write_values
from halocline.errors import HaloclineError
from halocline.pipeline.inputs import StageInputs
from halocline.project.template import write_template
from tests.helpers.processes import (
    ForkedProcess,
    call_after_update,
    create_small_project,
    list_checkpoints,
    run_stage,
    run_training,
)


@pytest.fixture
def label_path(tmp_path, monkeypatch):
    write_template(tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("data/demo").mkdir()
    Path("data/demo/0001.txt").write_text("0 0.5 0.5 0.1 0.1")
    return Path("data/demo/0001.txt")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda path: path.write_text("0 0.5 0.5 0.1 0.25"), "data/demo/0001.txt"),
        (lambda path: path.unlink(), "data/demo/0001.txt"),
        (lambda path: path.with_name("0002.txt").touch(), "data/demo/0002.txt"),
        (lambda _: Path("splits/north.csv").touch(), "splits/north.csv"),
        (lambda _: Path("stages/ingest.py").write_text(""), "stages/ingest.py"),
        (lambda _: write_values(Path("params.yaml"), {"data": {"val": ["reef"]}}), "data in params.yaml"),
    ],
)
def test_an_edited_input_is_named(label_path, edit, message):
    with pytest.raises(HaloclineError, match=f"{message} changed while"), StageInputs("ingest").monitor():
        edit(label_path)


def test_other_edits_are_allowed_and_dvc_records_the_fingerprint_in_use(label_path, monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "train")
    write_values(Path("params.yaml"), {"domain_adversary": {"weight": 0.125}})
    with StageInputs("train").monitor():
        write_values(Path("params.yaml"), {"evaluate": {"protocol": "voc"}})
        label_path.unlink()
    assert '"weight": 0.125' in Path("data/.fingerprints/train.json").read_text()


@pytest.mark.integration
def test_training_fails_after_an_edit_of_its_steps_and_resumes_after_a_revert(tmp_path):
    create_small_project(tmp_path)
    original = (tmp_path / "params.yaml").read_bytes()
    result = run_training(tmp_path, (call_after_update, 1, write_values, Path("params.yaml"), {"train": {"steps": 9}}))
    assert "Error in train: train in params.yaml changed while the stage was running" in result.output
    assert not (tmp_path / "models/weights.safetensors").exists()
    assert list_checkpoints(tmp_path)
    (tmp_path / "params.yaml").write_bytes(original)
    result = run_training(tmp_path)
    assert (result.status, "Resuming after step" in result.output) == (0, True)


def replace_image_during_stage():
    from halocline.media import sheets

    sheets.write_contact_sheet = lambda *_, **__: shutil.copy("images/0.png", "images/2.png")


@pytest.mark.integration
def test_an_image_that_changed_before_or_during_a_stage_is_named(tmp_path):
    create_small_project(tmp_path)
    for calls in ([(replace_image_during_stage,)], []):
        result = ForkedProcess(tmp_path, *calls, (run_stage, "scg")).wait()
        assert "Error in scg: images/2.png has changed" in result.output
    (tmp_path / "images/2.png").unlink()
    assert "images/2.png was deleted" in ForkedProcess(tmp_path, (run_stage, "scg")).wait().output


@pytest.mark.integration
def test_a_changed_image_is_named_although_the_tables_are_newer(tmp_path):
    """They are newer after `dvc checkout`."""
    create_small_project(tmp_path)
    assert run_training(tmp_path).status == 0
    shutil.copy(tmp_path / "images/0.png", tmp_path / "images/2.png")
    for table in tmp_path.glob("data/tables/*/images.parquet"):
        os.utime(table, (2**32, 2**32))
    for name in ("calibrate", "train"):
        assert f"Error in {name}: images/2.png has changed" in ForkedProcess(tmp_path, (run_stage, name)).wait().output


@pytest.mark.integration
def test_a_missing_input_is_named(tmp_path):
    (create_small_project(tmp_path).directory / "data/scg/views.parquet").unlink()
    assert "Error in train: Cannot find data/scg/views.parquet." in run_training(tmp_path).output
