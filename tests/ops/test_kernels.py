"""Each fast path alone, against PyTorch, torchvision or mmdet, on seeded random shapes."""

import copy

import pytest
import timm
import torch
import torchvision
from torch import nn

from halocline.config import schema
from halocline.modeling.architectures.anchors import AnchorGrid
from halocline.modeling.architectures.matching import (
    BACKGROUND,
    UNUSED,
    AssignerConfig,
    match_candidates,
    sample_matches,
)
from halocline.modeling.architectures.rpn import ASSIGNER_CONFIG
from halocline.modeling.backbones.backbone import BackboneSpec
from halocline.modeling.backbones.timm_backbone import TimmBackbone
from halocline.ops import convolution, winograd
from halocline.ops.nms import compute_nms_mask, compute_nms_mask_iteratively
from halocline.ops.roi_align import pool_regions
from halocline.structures.batches import IGNORED, Targets
from tests.helpers.scenes import sample_boxes

# isort: split
from mmdet.models.task_modules import AnchorGenerator, MaxIoUAssigner
from mmengine.structures import InstanceData


def assert_near(actual, reference, tolerance=2e-5):
    assert actual.shape == reference.shape
    assert (actual - reference).abs().max() <= tolerance * reference.abs().max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("algorithm", "side", "stride", "groups"),
    [
        ("native", 1, 1, 1),
        ("native", 1, 2, 1),
        ("winograd", 3, 1, 1),
        ("native", 3, 2, 1),
        ("wide_depthwise", 5, 1, 64),
        ("wide_depthwise", 5, 2, 64),
        ("wide_depthwise", 7, 1, 64),
        ("native", 3, 1, 64),
        ("native", 3, 1, 4),
    ],
)
def test_convolution_and_its_gradients(algorithm, side, stride, groups, seed, monkeypatch):
    monkeypatch.setattr(convolution, "WINOGRAD_MIN_CHANNELS", 64)
    monkeypatch.setattr(winograd, "TILES_PER_STRIP", 30)
    torch.manual_seed(seed)
    layer = nn.Conv2d(64, 64 if groups > 1 else 24, side, stride, side // 2, groups=groups, bias=seed > 0)
    reference = copy.deepcopy(layer).double()
    convolution.accelerate_convolution(layer)
    inputs = torch.randn(2, 64, *torch.randint(29, 40, (2,)).tolist())
    inputs = inputs.contiguous(memory_format=torch.channels_last if seed else torch.contiguous_format)
    assert convolution.select_algorithm(inputs, layer.weight, stride, groups) == algorithm

    reference_inputs = inputs.double().requires_grad_()
    outputs = layer(inputs.requires_grad_())
    expected = reference(reference_inputs)
    gradient = torch.randn_like(outputs)
    outputs.backward(gradient)
    expected.backward(gradient.double())
    assert_near(outputs, expected)
    for actual_leaf, expected_leaf in zip(
        [inputs, *layer.parameters()], [reference_inputs, *reference.parameters()], strict=True
    ):
        assert_near(actual_leaf.grad, expected_leaf.grad)


@pytest.mark.parametrize(("side", "stride"), [(3, 2), (5, 1), (5, 2)])
def test_depthwise_gradients_in_bf16(side, stride):
    torch.manual_seed(0)
    layer = nn.Conv2d(24, 24, side, stride, side // 2, groups=24)
    inputs = torch.randn(2, 24, 13, 18, requires_grad=True)
    references = torch.autograd.grad(layer(inputs).square().sum(), [inputs, *layer.parameters()])
    convolution.accelerate_convolution(layer)
    with torch.autocast("cpu", torch.bfloat16):
        loss = layer(inputs).float().square().sum()
    for actual, expected in zip(torch.autograd.grad(loss, [inputs, *layer.parameters()]), references, strict=True):
        assert_near(actual, expected, 0.02)


@pytest.mark.parametrize("height", [1, 2, 3])
@pytest.mark.parametrize("groups", [None, 1, 24], ids=["discriminator", "dense", "depthwise"])
def test_strided_weight_gradient_in_bf16_on_a_map_of_width_one(groups, height):
    """oneDNN's kernel reads uninitialised memory here, so the test first frees memory that holds NaN."""
    torch.manual_seed(0)
    layer = convolution.build_strided_convolution(24, 24, bias=False)
    if groups:
        layer = nn.Conv2d(24, 24, 3, 2, 1, groups=groups, bias=False)
        convolution.accelerate_convolution(layer)
    inputs = torch.randn(2, 24, height, 1).contiguous(memory_format=torch.channels_last)
    reference = nn.functional.conv2d(inputs.double(), layer.weight.double(), None, 2, 1, groups=layer.groups)
    (expected,) = torch.autograd.grad(reference.sum(), layer.weight)
    for _ in range(4):
        with torch.autocast("cpu", torch.bfloat16):
            loss = layer(inputs).sum()
        buffers = [torch.full((2**power,), torch.nan) for power in range(6, 17) for _ in range(3)]
        del buffers
        assert_near(torch.autograd.grad(loss, layer.weight)[0], expected, 0.02)


@pytest.mark.parametrize("seed", range(10))
def test_roi_align_matches_torchvision(seed):
    torch.manual_seed(seed)
    height, width, size = torch.randint(1, 40, (3,)).tolist()
    size = size % 7 + 1
    stride = 8
    boxes = sample_boxes(30, height * stride + 60, width * stride + 60) - 30  # some reach outside
    boxes[0, 2:] = boxes[0, :2]
    boxes[1] = torch.tensor([0, 0, width, height]) * stride
    rois = torch.cat([torch.arange(30)[:, None] // 15, boxes], 1)
    features = torch.randn(2, 5, height, width, requires_grad=True)

    actual = pool_regions([features], [stride], boxes.view(2, 15, 4), size)
    expected = torchvision.ops.roi_align(features, rois, size, 1 / stride, sampling_ratio=0, aligned=True)
    gradient = torch.randn_like(expected)
    assert_near(actual, expected)
    assert_near(*(torch.autograd.grad(result, features, gradient)[0] for result in (actual, expected)))


@pytest.mark.parametrize("seed", range(20))
def test_anchors_are_assigned_as_by_mmdet(seed):
    torch.manual_seed(seed)
    generator = AnchorGenerator(strides=[4, 8, 16], ratios=[0.5, 1, 2], scales=[[8], [2, 4]][seed % 2])
    assigner = MaxIoUAssigner(pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3, ignore_iof_thr=0.5)
    sizes = ((40, 48), (20, 24), (10, 12))
    padded = (128 + 32 * (seed % 2), 160)
    grid = AnchorGrid(generator, sizes, torch.device("cpu"))
    boxes = sample_boxes(2 * seed, *padded)
    ignored = sample_boxes(seed % 3, *padded)
    boxes = torch.cat([boxes.round(), boxes.round()[:2]]) if seed % 4 == 0 else boxes  # ties and duplicates

    valid = torch.cat(generator.valid_flags(sizes, padded, device="cpu"))
    ground_truth = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long))
    expected = assigner.assign(
        InstanceData(priors=grid.boxes[valid]), ground_truth, InstanceData(bboxes=ignored)
    ).gt_inds
    labels = torch.cat([ground_truth.labels, torch.full((len(ignored),), IGNORED)])
    targets = Targets.from_lists([torch.cat([boxes, ignored])], [labels], min_slot_count=len(labels) + 2)
    sparse = grid.match_anchors(targets, torch.tensor([padded]), ASSIGNER_CONFIG)
    dense = match_candidates(grid.boxes[None], valid[None], targets, ASSIGNER_CONFIG)
    assert torch.equal(sparse, dense)
    assert torch.equal(sparse[0, valid], expected - 1)
    assert (sparse[0, ~valid] == UNUSED).all()


def test_sampling_is_uniform_within_the_positive_fraction():
    torch.manual_seed(0)
    rows = [[0] * 8 + [BACKGROUND] * 12, [1] + [UNUSED] * 3 + [BACKGROUND] * 16, [2] * 5 + [BACKGROUND] + [UNUSED] * 14]
    index, matches = sample_matches(
        torch.tensor(rows).repeat(1000, 1), AssignerConfig(0.5, 0.5, False, sample_count=8, positive_fraction=0.25)
    )
    frequencies = torch.zeros(3000, 20).scatter_(1, index, (matches != UNUSED).float()).view(1000, 3, 20).mean(0)
    expected = [[2 / 8] * 8 + [6 / 12] * 12, [1] + [0] * 3 + [7 / 16] * 16, [2 / 5] * 5 + [1] + [0] * 14]
    torch.testing.assert_close(frequencies, torch.tensor(expected), atol=0.06, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_iterative_nms_matches_torchvision(seed):
    torch.manual_seed(seed)
    boxes = sample_boxes(1200, 60, 60).view(3, 400, 4)
    valid = torch.rand(3, 400) < 0.9
    expected = compute_nms_mask(boxes, torch.linspace(1, 0, 400).expand(3, -1), valid, 0.5)
    assert 0 < expected.sum() < 0.8 * valid.sum()
    assert torch.equal(compute_nms_mask_iteratively(boxes, valid, 0.5), expected)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_large_100", "densenet121", "resnetv2_50", "vgg11_bn"])
def test_folding_batch_norm_changes_no_map(name):
    """In the pre-activation networks, a convolution's output also goes past its BatchNorm, and must not be folded."""
    torch.manual_seed(0)
    backbone = TimmBackbone(BackboneSpec(schema.Detector(backbone=name), None))
    plain = timm.create_model(name, features_only=True).eval()
    for norm in plain.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data.uniform_(0.3, 1)
    backbone.body.load_state_dict(plain.state_dict())
    inputs = torch.randn(1, 3, 64, 64)
    for actual, expected in zip(
        copy.deepcopy(backbone)(inputs, lambda _, features: features).values(), plain(inputs), strict=True
    ):
        assert_near(actual, expected, 1e-4)
