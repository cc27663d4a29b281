"""Loading pretrained weights, and machines without OpenCV."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from halocline.errors import HaloclineError
from halocline.modeling.backbones.pretrained import load_feature_extractor

ROOT = Path(__file__).parents[2]
MODEL_NAMES = ["resnet18.tv_in1k", "mobilenetv3_large_100.ra_in1k"]

pytestmark = pytest.mark.integration


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_local_file_replaces_the_download(tmp_path, name):
    weights = timm.create_model(name).state_dict()
    save_file(weights, tmp_path / f"{name}.safetensors")
    for key, value in load_feature_extractor(name, tmp_path).state_dict().items():
        assert torch.equal(value, weights[key])


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("defect", ["a missing layer", "not safetensors"])
def test_a_wrong_local_file_never_leaves_random_weights(tmp_path, name, defect):
    path = tmp_path / f"{name}.safetensors"
    if defect == "a missing layer":
        save_file(dict(list(timm.create_model(name).state_dict().items())[1:]), path)
    else:
        path.write_text("<html>Not found</html>")
    with pytest.raises(HaloclineError, match=f"{name}.safetensors (does not hold the|lacks some) weights"):
        load_feature_extractor(name, tmp_path)


def test_a_failed_download_names_the_local_file_to_provide(tmp_path):
    code = (
        "import pathlib, halocline.modeling.backbones.pretrained as p; "
        "p.load_feature_extractor('resnet18.tv_in1k', pathlib.Path('w'))"
    )
    result = run_python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    last_line = result.stderr.splitlines()[-1]
    assert "HaloclineError: Cannot download the weights of resnet18.tv_in1k" in last_line
    assert f"save it as {Path('w/resnet18.tv_in1k.safetensors')}" in last_line


def test_a_misspelt_model_gets_the_nearest_name():
    with pytest.raises(HaloclineError, match=r"Did you mean resnet50\.tv_in1k\?"):
        load_feature_extractor("resnet50.tv_1k", None)


def test_the_detector_trains_where_opencv_cannot_load(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    code = """
import sys, torch
from halocline.config import schema
from halocline.modeling.detector import Detector
from halocline.structures.batches import ImageBatch
from tests.helpers.scenes import sample_scenes
detector = Detector(schema.Detector(), "abc", None)
images, targets = sample_scenes((64, 64, 2, 0))
sum(detector.compute_losses(detector(ImageBatch.from_images(images)), targets)[0].values()).backward()
print(type(sys.modules["cv2"]).__name__, len(detector.detect_objects(images)))
"""
    result = run_python(code, PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)]))
    assert result.stdout.strip() == "StubModule 1", result.stderr
