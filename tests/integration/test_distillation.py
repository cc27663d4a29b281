"""The stages of the preset `distilled`."""

import pandas as pd
import pytest

from halocline.config.presets import load_preset_params
from halocline.config.schema import Params
from halocline.io.tensor_file import read_metadata
from halocline.pipeline import stage
from halocline.pipeline.fingerprints import compute_stage_fingerprints
from tests.helpers.components import TINY_TRANSFORMER, write_random_weights
from tests.helpers.processes import ForkedProcess, run_stage


def list_changed_stages(directory, **sections):
    values = load_preset_params("distilled").model_dump()
    before = compute_stage_fingerprints(directory, Params.model_validate(values))
    after = compute_stage_fingerprints(directory, Params.model_validate(values | sections))
    return [name for name in before if before[name] != after[name] and name != "report"]


@pytest.mark.integration
def test_the_labeller_is_independent_of_the_students_settings(built):
    student_stages = ["train", "calibrate"]  # calibrate trains the folds that select the thresholds
    assert (
        list_changed_stages(built.directory, distillation={"feature_weight": 2.0}, train={"lr": 0.1}) == student_stages
    )
    assert list_changed_stages(built.directory, adapt_labels={"doubt": 0.1}) == ["adapt_labels"]
    assert list_changed_stages(built.directory, mosaic={"shrink_factor": 2.0}) == ["labeller", *student_stages]


@pytest.mark.integration
def test_a_student_learns_with_or_without_target_images_and_never_from_their_labels(project):
    def run_stages(*names):
        result = ForkedProcess(project.directory, *((run_stage, name) for name in names)).wait()
        assert result.status == 0, result.output
        return (project.directory / stage.WEIGHTS).read_bytes()

    write_random_weights(project.directory / "weights")
    labeller = {"detector": {"backbone": TINY_TRANSFORMER, "long_side": 64, "short_side": 64}, "train": {"steps": 1}}
    project.set(method="deepall", extras=["distillation"], labeller=labeller, adapt_labels={"threshold": 0.0})
    without_target_images = run_stages("labeller", "adapt_labels", "train")
    assert read_metadata(project.directory / stage.LABELLER)["training"]["components"] == ["scg", "mosaic", "weather"]
    assert read_metadata(project.directory / stage.WEIGHTS)["detector"]["backbone"].startswith("mobilenetv3")
    assert (pd.read_csv(project.directory / "metrics/losses.csv")["feature_distillation"] > 0).all()

    project.set(data={"adapt": ["type7"]})
    with_target_images = run_stages("ingest", "adapt_labels", "train")
    assert set(pd.read_parquet(project.directory / stage.ADAPT_LABELS)["image"]) == {0, 1, 2}
    assert with_target_images != without_target_images
    (project.directory / "data/tables/adapt/boxes.parquet").unlink()
    assert run_stages("adapt_labels", "train") == with_target_images
