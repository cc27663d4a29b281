"""The detector against stock mmdet."""

from pathlib import Path

import pytest
import torch

from benchmarks.stock import build_stock_batch, build_stock_model
from halocline.config import schema
from halocline.config.presets import load_preset_params
from halocline.errors import HaloclineError
from halocline.modeling.architectures import matching, rpn, selection
from halocline.modeling.architectures.anchors import AnchorGrid
from halocline.modeling.backbones.timm_networks import build_single_scale_body
from halocline.modeling.detector import Detector
from halocline.ops import roi_align
from halocline.ops.nms import compute_nms_mask_iteratively
from halocline.structures.batches import EMPTY, IGNORED, Detections, ImageBatch, Targets
from tests.helpers.scenes import sample_scenes

pytestmark = pytest.mark.integration

SETTINGS = {
    "default": schema.Detector(),
    "paper": load_preset_params("s-uodac2020").detector.model_copy(update={"rois": 32, "proposals": 100}),
}
BATCHES = {
    "one image": [(128, 160, 5, 0)],
    "mixed sizes": [(96, 150, 9, 0), (170, 64, 0, 0), (100, 100, 3, 2)],
    "large enough for Winograd": [(352, 350, 4, 0)],
    "no boxes": [(64, 96, 0, 0), (64, 96, 0, 0)],
}


@pytest.fixture(scope="module", params=SETTINGS)
def models(request):
    torch.manual_seed(0)
    detector = Detector(SETTINGS[request.param], ["a", "b", "c"], Path("weights"))
    # Spread the proposals' scores, so that rounding cannot change their order.
    detector.net.rpn_head.rpn_cls.weight.data *= 5
    stock = build_stock_model(detector)
    # A unit within rounding of zero can fall on either side of a ReLU, and change a gradient by far more than rounding.
    for model in (detector, stock):
        for name, module in list(model.named_modules()):
            if isinstance(module, torch.nn.ReLU):
                model.set_submodule(name, torch.nn.Softplus(beta=50))
    return detector, stock


@pytest.fixture(params=["cpu", "gpu"])
def kernels(request, monkeypatch):
    """Select the CPU's code kernels, or those that a GPU takes."""
    if request.param == "gpu":
        for module in (rpn, selection):
            monkeypatch.setattr(
                module, "compute_nms_mask", lambda boxes, _, used, iou: compute_nms_mask_iteratively(boxes, used, iou)
            )
        monkeypatch.setattr(roi_align, "pool_sparsely", roi_align.pool_with_torchvision)
        monkeypatch.setattr(
            AnchorGrid,
            "match_sparsely",
            lambda grid, targets, valid, config: matching.match_candidates(grid.boxes[None], valid, targets, config),
        )
    return request.param


@pytest.mark.parametrize("name", BATCHES)
def test_losses_and_gradients_are_stock(models, name, kernels, monkeypatch):
    if kernels == "gpu" and name not in ("mixed sizes", "no boxes"):
        pytest.skip("these batches are for the CPU's convolutions")
    detector, stock = (model.train() for model in models)
    shapes = BATCHES[name]
    take_last = name == "one image"
    # Both sides sample the first candidates, or both the last, instead of random ones.
    monkeypatch.setattr(
        matching,
        "sample_priorities",
        lambda matches: torch.linspace(1 - take_last, int(take_last), matches.shape[1]).expand_as(matches) / 2,
    )
    for sampler in (stock.rpn_head.sampler, stock.roi_head.bbox_sampler):
        monkeypatch.setattr(
            sampler, "random_choice", lambda indices, count: indices[-count:] if take_last else indices[:count]
        )
    torch.manual_seed(1)
    images, targets = sample_scenes(*shapes)
    detector.zero_grad()
    stock.zero_grad()

    actual, _ = detector.compute_losses(detector(ImageBatch.from_images(images)), targets)
    expected = stock(**stock.data_preprocessor(build_stock_batch(images, targets), training=True), mode="loss")
    expected = {
        "rpn_class": sum(expected["loss_rpn_cls"]),
        "rpn_box": sum(expected["loss_rpn_bbox"]),
        "roi_class": expected["loss_cls"],
        "roi_box": expected["loss_bbox"],
    }
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)

    sum(actual.values()).backward()
    sum(expected.values()).backward()
    for name, weight in stock.named_parameters():
        if weight.requires_grad:
            error = (detector.net.get_parameter(name).grad - weight.grad).norm()
            assert error <= 2e-3 * weight.grad.norm() + 1e-7, name


def test_detections_are_stock(models, kernels):
    detector, stock = (model.eval() for model in models)
    torch.manual_seed(3)
    images, _ = sample_scenes(*BATCHES["mixed sizes"])
    batch = detector.predict(ImageBatch.from_images(images))
    with torch.no_grad():
        samples = stock.test_step(build_stock_batch(images))
    for index, sample in enumerate(samples):
        actual = Detections(*(values[index][batch.labels[index] != EMPTY] for values in batch))
        expected = sample.pred_instances
        assert len(expected) > 0
        torch.testing.assert_close(actual.scores, expected.scores, rtol=0, atol=1e-4)
        # Near-equal scores may swap order, so match each box to its nearest.
        rows = [
            torch.cat([detections.labels[:, None], boxes], 1)
            for detections, boxes in [(actual, actual.boxes), (expected, expected.bboxes)]
        ]
        assert torch.cdist(*rows, p=float("inf")).amin(1).max() < 0.02


def test_the_frozen_layers_are_the_stem_and_first_stage():
    backbone = Detector(schema.Detector(backbone="resnet18"), ["a"], None).train().backbone
    frozen = {name.split(".")[1] for name, weight in backbone.named_parameters() if not weight.requires_grad}
    trained = {name.split(".")[1] for name, weight in backbone.named_parameters() if weight.requires_grad}
    assert (frozen, trained) == ({"conv1", "bn1", "layer1"}, {"layer2", "layer3", "layer4"})
    assert not any(module.training for module in backbone.modules())


def test_bf16_trains_and_detects_in_float32_boxes():
    torch.manual_seed(0)
    detector = Detector(schema.Detector(), ["a", "b", "c"], Path("weights"))
    images, targets = sample_scenes((64, 96, 3, 0))
    torch.manual_seed(1)
    exact = detector.compute_losses(detector(ImageBatch.from_images(images)), targets)[0]
    with torch.autocast("cpu", torch.bfloat16):
        torch.manual_seed(1)
        losses = detector.compute_losses(detector(ImageBatch.from_images(images)), targets)[0]
        (detections,) = detector.detect_objects(images)
    sum(losses.values()).backward()
    assert losses["rpn_class"].item() == pytest.approx(exact["rpn_class"].item(), rel=0.05)
    assert all(weight.grad.isfinite().all() for weight in detector.parameters() if weight.requires_grad)
    assert detections.boxes.dtype == detections.scores.dtype == torch.float32


@pytest.mark.parametrize(("size", "expected"), [((1920, 1080), (1333, 750)), ((480, 586), (800, 977))])
def test_input_size_fits_both_sides(size, expected):
    assert Detector(schema.Detector(long_side=1333, short_side=800), ["a"], None).get_input_size(*size) == expected


@pytest.mark.parametrize(
    ("architecture", "backbone"),
    [
        *((name, "resnet18") for name in ["faster_rcnn_single", "cascade_rcnn", "retinanet", "atss", "rtmdet"]),
        *(("faster_rcnn", name) for name in ["convnext_atto", "test_vit", "swin_tiny_patch4_window7_224"]),
    ],
)
def test_other_architectures_and_backbones_train_and_detect(architecture, backbone):
    torch.manual_seed(0)
    detector = Detector(
        schema.Detector(architecture=architecture, backbone=backbone, min_score=0, rois=8, proposals=8), "abc", None
    )
    images, targets = sample_scenes((64, 90, 3, 1), (50, 40, 0, 0))
    with torch.autocast("cpu", torch.bfloat16, enabled=architecture in ("cascade_rcnn", "rtmdet")):
        losses, _ = detector.train().compute_losses(detector(ImageBatch.from_images(images)), targets)
        detections = detector.eval().detect_objects(images)
    sum(losses.values()).backward()
    assert all(loss > 0 for name, loss in losses.items() if name != "rpn_box")
    assert [name for name, weight in detector.named_parameters() if weight.requires_grad and weight.grad is None] == []
    assert all(weight.grad.isfinite().all() for weight in detector.parameters() if weight.requires_grad)
    assert len(detections[1].boxes) > 0
    assert (detections[1].boxes <= torch.tensor([40, 50, 40, 50])).all()


def test_a_channels_last_backbone_has_channels_first_maps_and_hooks():
    torch.manual_seed(0)
    backbone = Detector(schema.Detector(backbone="swin_tiny_patch4_window7_224"), "a", None).backbone
    inputs = torch.randn(1, 3, 64, 96)
    hooked_shapes = {}

    def zero_first_channel(stride, features):
        hooked_shapes[stride] = features.shape[1:]
        return features * (torch.arange(features.shape[1]) > 0).view(-1, 1, 1) if stride == 8 else features

    with torch.no_grad():
        plain = backbone(inputs, lambda _, features: features)
        changed = backbone(inputs, zero_first_channel)
    assert hooked_shapes == {4: (96, 16, 24), 8: (192, 8, 12), 16: (384, 4, 6), 32: (768, 2, 3)}
    assert {stride: features.shape[1:] for stride, features in plain.items()} == hooked_shapes
    assert not changed[8][:, 0].any() and torch.equal(changed[8][:, 1:], plain[8][:, 1:])
    assert not torch.equal(changed[16], plain[16])
    frozen = {name.split(".")[1] for name, weight in backbone.named_parameters() if not weight.requires_grad}
    assert frozen == {"patch_embed", "layers_0"}


@pytest.mark.parametrize("architecture", ["retinanet", "atss", "rtmdet"])
def test_an_ignored_region_is_not_trained_as_background(architecture):
    torch.manual_seed(0)
    detector = Detector(schema.Detector(architecture=architecture, backbone="test_resnet"), "a", None)
    features = detector(ImageBatch.from_images(sample_scenes((64, 64, 0, 0))[0]))
    boxes = torch.tensor([[[8.0, 8, 40, 40], [-500, -500, 500, 500]]])
    losses = [
        detector.compute_losses(features, Targets(boxes, torch.tensor([[0, label]])))[0]["class"]
        for label in (EMPTY, IGNORED)
    ]
    assert not torch.equal(*losses)


def test_single_scale_vgg_has_the_stages_of_meaa():
    with torch.device("meta"):
        body = build_single_scale_body("vgg16", None)
    convolutions = [sum(isinstance(layer, torch.nn.Conv2d) for layer in stage) for stage in body.network]
    assert convolutions == [4, 2, 3, 4]  # to conv2_2, conv3_2, conv4_2 and conv5_3
    assert body.roi_layers(torch.zeros(1, 512, 7, 7, device="meta")).shape == (1, 4096, 1, 1)


@pytest.mark.parametrize(
    ("settings", "layers", "message"),
    [
        ({"architecture": "faster_rcnn_single"}, {}, "mobilenetv3_large_100.ra_in1k is neither"),
        ({"backbone": "test_vit"}, {"instance_norm": {}}, "test_vit has no stage of stride 4"),
        ({"architecture": "atss"}, {"entropy_context": {"variant": "code"}}, "which atss does not support"),
        ({"backbone": "mixer_b16_224"}, {}, "mixer_b16_224 accepts only one input size"),
    ],
)
def test_an_incompatible_backbone_is_named(settings, layers, message):
    with pytest.raises(HaloclineError, match=message):
        Detector(schema.Detector(**settings), "a", None, layers)
