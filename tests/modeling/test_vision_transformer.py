"""Vision transformers as backbones."""

import pytest
import timm
import torch
from safetensors.torch import load_file

from halocline.config import schema
from halocline.errors import HaloclineError
from halocline.modeling.backbones.backbone import BackboneSpec
from halocline.modeling.backbones.vision_transformer import VisionTransformer
from halocline.modeling.detector import Detector
from halocline.training.optimizer import build_optimizer
from tests.helpers.components import TINY_TRANSFORMER, write_random_weights

pytestmark = pytest.mark.integration


def build_backbone(name=TINY_TRANSFORMER, weights_dir=None, **settings):
    return VisionTransformer(BackboneSpec(schema.Detector(backbone=name, **settings), weights_dir))


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "eva02_tiny_patch14_224"])
def test_a_patch_14_model_has_maps_in_register(name):
    """Without attention, each token depends on its own patch alone."""
    backbone = Detector(schema.Detector(backbone=name), "a", None).backbone
    for block in backbone.body.blocks:
        block.attn.proj.weight.data.zero_()
    inputs = torch.zeros(2, 3, 64, 160)
    inputs[1, :, 48:64, 144:160] = torch.randn(3, 16, 16)
    for tokens in backbone.compute_token_maps(inputs):
        assert ((tokens[0] - tokens[1]).abs().amax(0) > 1e-4).nonzero().tolist() == [[3, 9]]
    shapes = {stride: tuple(values.shape[2:]) for stride, values in backbone(inputs, lambda _, maps: maps).items()}
    assert shapes == {4: (16, 40), 8: (8, 20), 16: (4, 10), 32: (2, 5)}


def test_the_last_token_map_equals_timms_features(tmp_path):
    write_random_weights(tmp_path)
    reference = timm.create_model(TINY_TRANSFORMER).eval()
    reference.load_state_dict(load_file(tmp_path / f"{TINY_TRANSFORMER}.safetensors"))
    inputs = torch.randn(1, 3, 224, 224)
    actual = build_backbone(weights_dir=tmp_path).compute_token_maps(inputs)[-1].flatten(2).mT
    torch.testing.assert_close(actual, reference.forward_features(inputs)[:, 1:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("frozen_stride", "frozen_block_count"), [(0, 0), (4, 0), (8, 4), (16, 8), (32, 12)])
def test_frozen_stride_freezes_the_embeddings_and_thirds_of_the_blocks(frozen_stride, frozen_block_count):
    backbone = build_backbone(frozen_stride=frozen_stride)
    maps = backbone(torch.randn(1, 3, 32, 32), lambda _, features: features)
    sum(values.square().sum() for values in maps.values()).backward()
    body = backbone.body
    assert [block.attn.qkv.weight.grad is None for block in body.blocks] == [
        index < frozen_block_count for index in range(12)
    ]
    assert (body.pos_embed.grad is None) == (body.patch_embed.proj.weight.grad is None) == (frozen_stride > 0)
    assert all(parameter.grad is not None for parameter in backbone.parameters() if parameter.requires_grad)
    assert backbone.fuse[0].weight.grad.any()


def test_learning_rates_decay_from_the_last_block():
    backbone = build_backbone(frozen_stride=0)
    optimizer = build_optimizer(backbone, backbone, schema.Train(lr=1.0, backbone_lr_factor=0.1, layer_decay=0.5))
    rates = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
    blocks = backbone.body.blocks
    parameters = [backbone.fuse[0].weight, blocks[11].norm1.weight, blocks[9].norm1.weight, backbone.body.pos_embed]
    assert [rates[parameter] for parameter in parameters] == pytest.approx([1, 0.1, 0.025, 0.1 / 4096])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "vit_relpos_small_patch16_224"}, "accepts only one input size"),
        ({"backbone": "vit_smal_patch14_dinov2"}, "Did you mean vit_small_patch14_dinov2"),
        ({"backbone": TINY_TRANSFORMER, "architecture": "faster_rcnn_single"}, "Use faster_rcnn"),
    ],
)
def test_an_unsupported_setting_is_named(settings, message):
    with pytest.raises(HaloclineError, match=message):
        Detector(schema.Detector(**settings), "a", None)
