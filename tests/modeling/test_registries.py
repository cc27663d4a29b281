"""Components, layers, backbones and architectures that are registered outside the package."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from halocline import registry
from halocline.config import schema
from halocline.config.backbones import find_backbone_entry
from halocline.errors import HaloclineError
from halocline.methods.build import build_components, collect_layers
from halocline.methods.component import Component, Layer, Section, TrainingContext
from halocline.modeling.architectures.one_stage import RetinaNet
from halocline.modeling.backbones.backbone import Backbone
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import TrainingMetadata
from halocline.modeling.serialization import load_model, save_model
from halocline.training.loop import fit_detector
from halocline.training.optimizer import build_optimizer
from tests.helpers.scenes import sample_batch

SETTINGS = schema.Detector(backbone="pooling_small", architecture="shallow_retinanet", min_score=0, fpn_channels=8)
TRAINING_METADATA = TrainingMetadata(method="gain", components=["gain"], seed=0, steps=2, precision="fp32")


class PoolingBackbone(Backbone):
    def __init__(self, spec):
        super().__init__()
        self.pixel_statistics = ([128.0] * 3, [64.0] * 3)
        self.channels = dict.fromkeys(spec.required_strides, 4)
        self.hook_strides = (4,)
        self.stem = nn.Conv2d(3, 4, 4, 4)

    def forward(self, inputs, transform):
        features = transform(4, self.stem(inputs))
        return {stride: nn.functional.avg_pool2d(features, stride // 4) for stride in self.channels}

    def get_lr_factors(self, settings):
        return super().get_lr_factors(settings) | {self.stem.weight: 0.1}


class ShallowRetinaNet(RetinaNet):
    def build_config(self, class_count, channels):
        config = super().build_config(class_count, channels)
        config["bbox_head"]["stacked_convs"] = 1
        return config


class GainLayer(Layer):
    class Options(Section):
        initial: float

    def __init__(self, options, settings, channels):
        super().__init__(options, settings, channels)
        self.gain = nn.Parameter(torch.tensor(options.initial))

    def transform_inputs(self, inputs, sizes):
        return inputs * self.gain


class GainComponent(Component):
    @classmethod
    def declare_layers(cls, options):
        return {"gain": {"initial": options.initial}}


@pytest.fixture(autouse=True)
def plugins(monkeypatch):
    """Register the classes above for one test."""
    for table in registry.REGISTRIES:
        monkeypatch.setattr(table, "entries", dict(table.entries))
    registry.register_backbone("pooling", patterns=("pooling_*",))(PoolingBackbone)
    registry.register_architecture("shallow_retinanet")(ShallowRetinaNet)
    registry.register_layer("gain")(GainLayer)
    registry.register_component("gain")(GainComponent)


@pytest.mark.integration
def test_registered_entries_train_save_and_load_by_name(tmp_path):
    torch.manual_seed(0)
    params = SimpleNamespace(method="gain", extras=[], gain=GainLayer.Options(initial=2.0))
    detector = Detector(SETTINGS, "abc", None, collect_layers(params))
    views = {"view": torch.zeros(1)}
    (component,) = build_components(TrainingContext(params, detector, 2, views, None, None, None))
    assert component.options.initial == 2
    batch = sample_batch((64, 64, 2, 0))
    fit_detector(detector, [component], [batch] * 2, 2, schema.Train(warmup_steps=0), torch.device("cpu"), "fp32")
    save_model(tmp_path / "model", detector, TRAINING_METADATA)

    loaded, metadata = load_model(tmp_path / "model")
    assert (metadata.backbone, metadata.architecture) == ("pooling", "shallow_retinanet")
    assert metadata.model_dump()["layers"] == [{"name": "gain", "options": {"initial": 2.0}}]
    assert 0 < abs(loaded.net.state_dict()["layer_gain.gain"] - 2) < 0.01
    torch.testing.assert_close(loaded.predict(batch.images), detector.eval().predict(batch.images), rtol=0, atol=0)

    del registry.COMPONENTS.entries["gain"]
    load_model(tmp_path / "model")
    del registry.LAYERS.entries["gain"]
    with pytest.raises(HaloclineError, match=r"model: The layer 'gain' is not registered.*plugins/"):
        load_model(tmp_path / "model")


def test_an_exact_name_then_the_longest_pattern_selects_the_backbone():
    registry.register_backbone("narrow", patterns=("pooling_s*",))(PoolingBackbone)
    registry.register_backbone("pooling_special")(PoolingBackbone)
    names = [find_backbone_entry(name).name for name in ("pooling_large", "pooling_small", "pooling_special")]
    assert names == ["pooling", "narrow", "pooling_special"]
    assert find_backbone_entry("resnet18") is None


def test_a_backbone_scales_the_learning_rate_of_its_parameters():
    detector = Detector(SETTINGS, "a", None)
    optimizer = build_optimizer(detector, detector.backbone, schema.Train(lr=0.1, backbone_lr_factor=0.2))
    rates = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
    stem = detector.backbone.stem
    assert (rates.pop(stem.weight), rates.pop(stem.bias)) == pytest.approx((0.01, 0.02))
    assert set(rates.values()) == {0.1}
