"""train.init_from: the transfer of weights, the share of new images, the dependency and the provenance."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.scratch import ROOT
from halocline.config import schema
from halocline.config.loading import load_params
from halocline.config.parent_model import find_seen_domains
from halocline.errors import HaloclineError
from halocline.io.hashing import hash_file
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import DomainMetadata, TrainingMetadata
from halocline.modeling.serialization import load_model
from halocline.modeling.transfer import build_child_detector
from halocline.pipeline.fingerprints import compute_stage_fingerprints
from halocline.project.template import write_template
from halocline.structures.batches import ImageBatch
from halocline.structures.tables import Split, write_classes, write_split
from halocline.training.fine_tuning import prepare_fine_tuning, select_new_domains
from halocline.training.sampler import sample_steps
from tests.helpers.blobs import write_untrained_model
from tests.helpers.processes import SMALL_DETECTOR, ForkedProcess, create_small_project, run_stage
from tests.helpers.results import run_command

pytestmark = pytest.mark.integration

FORMAT_2_MODEL = ROOT / "tests/stored_formats/a91eac7/detector.safetensors"


def build_images(**counts):
    return pd.DataFrame({"domain": np.repeat(list(counts), list(counts.values())), "width": 4, "height": 3})


def detect_by_name(detector, images):
    boxes, labels, scores = (values[0] for values in detector.eval().predict(images))
    rows = torch.cat([scores[:, None], boxes], 1)
    return {name.lower(): rows[labels == label][:3] for label, name in enumerate(detector.classes)}


@pytest.mark.parametrize("architecture", ["faster_rcnn", "cascade_rcnn", "retinanet", "atss", "rtmdet"])
def test_reordered_classes_keep_their_detections_and_a_new_class_can_be_added(architecture):
    torch.manual_seed(0)
    limits = {"max_detections": 1000, "architecture": architecture}
    parent = Detector(schema.Detector(**SMALL_DETECTOR | limits), ["cod", "eel", "ray"], None, {"colour_norm": {}})
    for name, parameter in parent.net.named_parameters():
        if "_cls" in name or "fc_reg" in name:
            torch.nn.init.normal_(parameter, std=0.2)
    settings = parent.settings.model_copy(update={"architecture": "atss", "fpn_channels": 8})
    child = build_child_detector(parent, settings, ["Ray", "cod", "eel"])
    assert (child.settings, list(child.layers)) == (parent.settings, ["colour_norm"])
    images = ImageBatch.from_images([torch.randint(256, (3, 64, 64), dtype=torch.uint8)])
    expected = detect_by_name(parent, images)
    assert any(map(len, expected.values()))
    torch.testing.assert_close(detect_by_name(child, images), expected, atol=1e-3, rtol=1e-3)

    extended = build_child_detector(parent, settings, ["bass", "ray", "cod", "eel"])
    restored = build_child_detector(extended, settings, parent.classes)
    torch.testing.assert_close(restored.net.state_dict(), parent.net.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("batch_size", "share"), [(4, 0.5), (1, 0.5), (3, 0.25), (8, 0.9)])
def test_new_images_get_their_share_and_are_used_equally(batch_size, share):
    images = build_images(old=200, new=24)
    is_new = (images["domain"] == "new").to_numpy()
    settings = schema.Train(batch_size=batch_size, new_share=share)
    batches = [step.source for step in sample_steps(images, None, 3, 400, settings, 0, is_new)]
    assert all(abs(sum(is_new[sample.image] for sample in batch) - share * batch_size) < 1 for batch in batches)
    assert all(sample.view_row // 3 == sample.image for batch in batches for sample in batch)
    counts = Counter(sample.image for batch in batches for sample in batch if is_new[sample.image])
    assert counts.total() == pytest.approx(400 * batch_size * share, abs=1)
    assert len(counts) == 24
    assert max(counts.values()) - min(counts.values()) <= 1


@pytest.mark.parametrize("new_count", [0, 15, 20])
def test_sampling_is_uniform_without_new_images_or_with_a_majority_of_them(new_count):
    arguments = build_images(all=20), None, 1, 10, schema.Train(), 0
    assert list(sample_steps(*arguments, np.arange(20) < new_count)) == list(sample_steps(*arguments))


def test_new_domains_are_those_that_the_parent_lacks_or_that_have_grown():
    unrecorded = TrainingMetadata(method="dsp", components=[], seed=0, steps=1, precision="fp32")
    domains = [DomainMetadata(name=name, images=5, boxes=5) for name in "ab"]
    recorded = unrecorded.model_copy(update={"domains": domains})
    assert select_new_domains(build_images(c=2, a=6, b=5), recorded) == ["c"]
    assert select_new_domains(build_images(a=6, b=5), recorded) == ["a"]
    assert select_new_domains(build_images(a=5, b=5), recorded) == []
    assert select_new_domains(build_images(z=5, b=5), unrecorded) == ["b"]


def test_a_layer_that_the_parent_lacks_is_not_added(tmp_path):
    path = write_untrained_model(tmp_path / "model.safetensors")
    images = build_images(a=2)
    result = prepare_fine_tuning(path, schema.Params(method="deepall", extras=["colour_norm"]), ["cod"], images)
    assert (result.detector.layers, result.inactive_components) == ({}, ["colour_norm"])
    with pytest.raises(HaloclineError, match="meaa needs the layer"):
        prepare_fine_tuning(path, schema.Params(method="meaa"), ["cod"], images)


def test_the_parents_content_is_a_dependency_of_train_also_in_an_experiment(tmp_path, monkeypatch):
    def compute_fingerprints(init_from, directory="project"):
        return compute_stage_fingerprints(tmp_path / directory, schema.Params(train={"init_from": init_from}))

    for name in ("project", "experiment"):
        write_template(tmp_path / name)
    parent = tmp_path / "project/models/parent.safetensors"
    parent.write_bytes(b"first")
    first = compute_fingerprints("models/parent.safetensors")
    parent.write_bytes(b"second")
    second = compute_fingerprints("models/parent.safetensors")
    assert [name for name in first if first[name] != second[name]] == ["train", "calibrate"]
    with pytest.raises(HaloclineError, match="not a file"):
        compute_fingerprints("models/parent.safetensors", "experiment")
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "project"))
    assert compute_fingerprints("models/parent.safetensors", "experiment") == second

    output = shutil.copy(parent, parent.with_name("detector.safetensors"))
    (tmp_path / "link.safetensors").symlink_to(output)
    for init_from in ("models/detector.safetensors", str(output), "../link.safetensors", "models/weights.safetensors"):
        with pytest.raises(HaloclineError, match="deletes and rewrites"):
            compute_fingerprints(init_from, "experiment")


def test_the_stages_fine_tune_a_model_and_record_its_provenance(tmp_path):
    def run_stages():
        result = ForkedProcess(tmp_path, (run_stage, "train"), (run_stage, "calibrate")).wait()
        assert result.status == 0, result.output
        return result.output

    project = create_small_project(tmp_path, method="deepall", extras=["colour_norm"], train={"steps": 2})
    model = tmp_path / "models/detector.safetensors"
    run_stages()
    parent_path = shutil.copy(model, tmp_path / "parent.safetensors")
    write_classes(["cod", "ray"], tmp_path / "data/tables/classes.json")
    train = {"init_from": "parent.safetensors", "lr": 1e-9}
    project.set(train=train, extras=["ibn"], detector={"fpn_channels": 24}, evaluate={"score_threshold": 0.25})
    assert load_params(tmp_path / "params.yaml").detector.fpn_channels == 24
    assert "new classes: ray" in run_stages()

    parent, _ = load_model(parent_path)
    child, metadata = load_model(model)
    assert (child.settings, list(child.layers)) == (parent.settings, ["colour_norm"])
    parent_weights, child_weights = (each.net.roi_head.bbox_head.fc_cls.weight for each in (parent, child))
    torch.testing.assert_close(child_weights[[0, 2]], parent_weights[[1, 2]])
    assert str(tmp_path) not in metadata.model_dump_json()
    text = run_command("inspect", model)
    for expected in (
        "d1: 3 images, 2 boxes",
        hash_file(parent_path),
        "0.25: from evaluate.score_threshold",
        "Halocline ",
    ):
        assert expected in text
    assert find_seen_domains(model, ["target:d1", "d2"]) == ["target:d1"]
    assert find_seen_domains(model, ["d2"]) == []
    assert find_seen_domains(FORMAT_2_MODEL, ["d2"]) is None
    assert json.loads(run_command("inspect", model, "--json"))["training"]["parents"][0]["steps"] == 2


def test_thresholds_come_from_folds_without_validation_and_validation_does_not_change_the_weights(tmp_path):
    def run_stages(*names):
        result = ForkedProcess(tmp_path, *((run_stage, name) for name in names)).wait()
        assert result.status == 0, result.output
        return result.output

    project = create_small_project(tmp_path, train={"steps": 2})
    run_stages("train")
    weights = (tmp_path / "models/weights.safetensors").read_bytes()
    assert pd.read_csv(tmp_path / "metrics/validation.csv")["step"].tolist() == [2]

    write_split(Split.from_rows([], []), tmp_path / "data/tables/val")
    project.set(evaluate={"class_thresholds": [["cod", 0.125]]})
    output = run_stages("train", "calibrate")
    assert (tmp_path / "models/weights.safetensors").read_bytes() == weights
    assert pd.read_csv(tmp_path / "metrics/validation.csv").empty
    assert "fold 1 of 2 holds out images of d0\ndeepall [scg]: 1 steps on 3 images" in output
    _, metadata = load_model(tmp_path / "models/detector.safetensors")
    assert [domain.name for domain in metadata.training.domains] == ["d0", "d1"]
    assert metadata.calibration.class_thresholds == [metadata.calibration.score_threshold, 0.125]
    assert 0 < metadata.calibration.training_confidence < 1


def test_inspect_describes_a_model_of_format_2():
    text = run_command("inspect", FORMAT_2_MODEL)
    assert "echinus, holothurian" in text
    assert "Trained on  not recorded" in text
