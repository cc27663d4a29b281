import json
import pickle
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from halocline.config import schema
from halocline.errors import HaloclineError
from halocline.io.tensor_file import read_tensors, write_tensors
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import Calibration, TrainingMetadata
from halocline.modeling.migrations import migrate_metadata
from halocline.modeling.serialization import load_model, save_model
from tests.helpers.scenes import sample_scenes

pytestmark = pytest.mark.integration

TRAINING_METADATA = TrainingMetadata(method="dsp", components=["scg"], seed=0, steps=1, precision="fp32")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    detector = Detector(schema.Detector(fpn_channels=16), ["海参", "<b>"], Path("weights")).eval()
    path = tmp_path_factory.mktemp("model") / "detector.safetensors"
    save_model(
        path, detector, TRAINING_METADATA, Calibration(score_threshold=0.4, style_low=[0.0] * 6, style_high=[9.0] * 6)
    )
    return path, detector


def test_a_loaded_model_detects_the_same_and_saves_the_same_bytes(saved, tmp_path):
    path, detector = saved
    loaded, metadata = load_model(path)
    images, _ = sample_scenes((64, 96, 0, 0))
    assert len(detector.detect_objects(images)[0].boxes) > 0
    torch.testing.assert_close(loaded.detect_objects(images), detector.detect_objects(images), rtol=0, atol=0)
    save_model(tmp_path / "again", loaded, metadata.training, metadata.calibration)
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_the_file_describes_itself_to_any_safetensors_reader(saved):
    with safe_open(saved[0], "np") as file:
        metadata = json.loads(file.metadata()["halocline"])
    assert (metadata["format_version"], metadata["classes"]) == (4, ["海参", "<b>"])
    assert metadata["detector"]["fpn_channels"] == 16
    assert metadata["preprocessing"]["mean"] == pytest.approx([123.675, 116.28, 103.53])


def rewrite_metadata(source, path, **changes):
    tensors, metadata = read_tensors(source)
    write_tensors(path, tensors, metadata | changes)


def flip_bit(source, path):
    content = bytearray(source.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def add_nan(source, path):
    tensors, metadata = read_tensors(source)
    write_tensors(path, tensors | {"rpn_head.rpn_cls.bias": tensors["rpn_head.rpn_cls.bias"] / 0 * 0}, metadata)


def change_settings(**sizes):
    return lambda source, path: rewrite_metadata(source, path, detector={"fpn_channels": 16} | sizes)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda source, path: None, "Cannot read"),
        (lambda source, path: path.write_bytes(source.read_bytes()[:-10]), "Cannot read"),
        (lambda source, path: path.write_bytes(pickle.dumps({"weights": 1})), "Cannot read"),
        (lambda source, path: save_file({"a": torch.ones(1)}, path), "has no Halocline"),
        (lambda source, path: rewrite_metadata(source, path, format_version=5), "has format 5"),
        (lambda source, path: rewrite_metadata(source, path, classes=["one"]), "invalid metadata or state_dict"),
        (
            lambda source, path: rewrite_metadata(source, path, detector={"backbone": "hf-hub:a/b"}),
            "timm has no weights",
        ),
        (change_settings(type="os.system"), "invalid metadata or state_dict"),
        (change_settings(architecture="subprocess.Popen"), "architecture 'subprocess.Popen' is not registered"),
        (lambda source, path: rewrite_metadata(source, path, backbone="sonar"), "backbone 'sonar' is not registered"),
        (
            lambda source, path: rewrite_metadata(source, path, layers=[{"name": "gate", "options": {}}]),
            "layer 'gate' is not registered",
        ),
        (
            lambda source, path: rewrite_metadata(
                source, path, layers=[{"name": "colour_norm", "options": {"size": 1}}]
            ),
            r"colour_norm has invalid options \(size",
        ),
        (flip_bit, "is damaged"),
        (add_nan, "not finite"),
        (lambda source, path: save_file({}, path, {"halocline": "[" * 10**5}), "has no Halocline"),
        (
            lambda source, path: rewrite_metadata(source, path, preprocessing={"mean": [0.0], "deviation": [0.0]}),
            "invalid metadata",
        ),
        (change_settings(proposals=10**9), "limit of 10,000"),
        (change_settings(roi_size=10**4), "limit of 32"),
        (change_settings(head_channels=20_000), "Metadata requires more than"),
        (change_settings(fpn_channels=10**30), "invalid metadata or state_dict"),
    ],
)
def test_an_invalid_file_is_named(saved, tmp_path, corrupt, message):
    corrupt(saved[0], tmp_path / "bad.safetensors")
    with pytest.raises(HaloclineError, match=message) as error:
        load_model(tmp_path / "bad.safetensors")
    assert "bad.safetensors" in str(error.value)


def test_formats_1_and_2_are_migrated_to_registry_names():
    stored = {"format_version": 1, "detector": {}}
    assert migrate_metadata(stored) == stored | {"backbone": "timm", "layers": [], "has_background_logit": False}
    parts = {"colour_norm": True, "instance_norm": True, "attention": "paper", "residual_attention": True}
    assert migrate_metadata(stored | {"format_version": 2, "parts": parts | {"context": "code"}})["layers"] == [
        {"name": "colour_norm", "options": {}},
        {"name": "instance_norm", "options": {}},
        {"name": "entropy_attention", "options": {"variant": "binary_entropy", "residual": True}},
        {"name": "entropy_context", "options": {"variant": "code"}},
    ]
