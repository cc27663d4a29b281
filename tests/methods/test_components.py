"""Each component's outputs against values computed by hand."""

import math

import pytest
import torch

from halocline.config import schema
from halocline.methods.augmentations.warp import warp_images
from halocline.methods.augmentations.weather import EFFECTS
from halocline.methods.dmcl import compute_contrast_penalty
from halocline.methods.jigen import permute_tiles, select_permutations
from halocline.modeling.layers.entropy import EntropyAttention, EntropyContext
from halocline.structures.batches import EMPTY, IGNORED, Detections, Features, ImageBatch, Instances, Targets
from tests.helpers.components import (
    build_detector_and_components,
    compute_logit,
    set_constant_outputs,
    set_pixel_probability,
)
from tests.helpers.scenes import sample_batch

pytestmark = pytest.mark.integration

TWO_EMPTY_IMAGES = (64, 64, 0, 0), (64, 64, 0, 0)


def test_scg_restyles_only_views_independently_of_padding(tmp_path):
    _, (scg, _) = build_detector_and_components(tmp_path)
    batch = sample_batch((40, 40, 1, 0), (70, 90, 1, 0))
    view, original = scg.transform_batch(batch).images.pixels
    unpadded = batch._replace(images=ImageBatch(batch.images.pixels[:1, :, :40, :40], batch.images.sizes[:1]))
    assert torch.equal(original, batch.images.pixels[1].float())
    assert (view - batch.images.pixels[0])[:, :40, :40].abs().mean() > 5
    expected = scg.transform_batch(unpadded._replace(view_rows=batch.view_rows[:1])).images.pixels[0]
    torch.testing.assert_close(view[:, :40, :40], expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    ("method", "labels", "accuracy"),
    [("dsp", [0.25, 0.375, 0.375], 50), ("dann", [0, 1, 0], 0), ("els", [0.05, 0.9, 0.05], 0)],
)
def test_the_domain_cross_entropy(tmp_path, method, labels, accuracy):
    """`labels` is the mean label of the batch's two views, both of an image of domain 1."""
    detector, (_, adversary) = build_detector_and_components(tmp_path, method=method, domain_adversary={"weight": 0.7})
    set_constant_outputs(adversary.discriminator.linear, *map(math.log, [0.125, 0.25, 0.625]))
    batch = sample_batch(*TWO_EMPTY_IMAGES)
    losses, metrics = adversary.compute_losses(batch, detector(batch.images))
    expected = labels[0] * math.log(8) + labels[1] * math.log(4) + labels[2] * math.log(1.6)
    assert [loss.item() for loss in losses.values()] == pytest.approx([0.7 * expected])
    assert metrics["discriminator_accuracy"] == accuracy


@pytest.mark.parametrize("variant", ["binary_entropy", "code"])
def test_meaa_losses(tmp_path, variant):
    detector, (_, meaa) = build_detector_and_components(tmp_path, method="meaa", meaa={"variant": variant})
    set_pixel_probability(detector.net.attention.discriminator, 0.8)
    set_constant_outputs(meaa.middle_discriminator.linear, 0.0, compute_logit(0.6))
    set_constant_outputs(meaa.high_discriminator.linear, 0.0, compute_logit(0.7))
    set_constant_outputs(meaa.instance_discriminator[-1], 0.0, compute_logit(0.1))
    discriminators = detector.net.context.discriminators
    if variant != "code":
        for discriminator, probability in zip(discriminators, [0.2, 0.5, 0.9], strict=True):
            set_constant_outputs(discriminator[0], compute_logit(probability))
        context = [0.04 + 0.25 + 0.81, 0.64 + 0.25 + 0.01]
    else:
        set_constant_outputs(discriminators[1], 0.0, 2.0)
        set_constant_outputs(discriminators[2], 1.0, 1.0)
        context = [(1 / 24) ** 2 + 2 + 1, (23 / 24) ** 2 + 1 + 0]  # the softmax of 24 equal values; raw logits
    maps = {stride: torch.ones(1, detector.channels[stride], 64 // stride, 64 // stride) for stride in (8, 16, 32)}
    instances = Instances(torch.ones(1, 3, detector.instance_width), torch.tensor([[True, True, False]]))
    features = Features(
        maps, (), torch.tensor([[64, 64]]), {"context_vectors": torch.ones(1, 3, 24)}, instances=instances
    )
    expected = {
        "meaa_pixel": [0.64, 0.04],
        "meaa_middle": [-0.15 * math.log(0.4), -0.15 * math.log(0.6)],
        "meaa_high": [-(0.7**5) * math.log(0.3), -(0.3**5) * math.log(0.7)],
        "meaa_instance": [-(0.1**5) * math.log(0.9), -(0.9**5) * math.log(0.1)],
        "meaa_stuck": [0, 0],
        "meaa_context": context,
    }
    for domain in (0, 1):
        actual = {name: loss.item() for name, loss in meaa.compute_domain_losses(features, domain).items()}
        assert actual == pytest.approx({name: values[domain] for name, values in expected.items()}, rel=1e-4)


def test_a_saturated_wrong_probability_trains_only_d1(tmp_path):
    detector, (_, meaa) = build_detector_and_components(tmp_path, method="meaa", meaa={"muca": False})
    d1 = detector.net.attention.discriminator
    set_pixel_probability(d1, 1 / (1 + math.exp(-1)))
    maps = {s: torch.full((1, detector.channels[s], 64 // s, 64 // s), 30.0, requires_grad=True) for s in (8, 16, 32)}
    instances = Instances(torch.ones(1, 1, detector.instance_width), torch.tensor([[True]]))
    features = Features(maps, (), torch.tensor([[64, 64]]), {}, instances=instances)
    source, target = meaa.compute_domain_losses(features, 0), meaa.compute_domain_losses(features, 1)
    assert (source["meaa_stuck"].item(), target["meaa_stuck"].item()) == pytest.approx((30 - 4, 0))
    assert not torch.autograd.grad(source["meaa_pixel"], d1[-1].weight)[0].any()
    source["meaa_stuck"].backward()
    assert (d1[-1].weight.grad > 0).all() and maps[8].grad is None


def test_each_alignment_loss_is_the_weighted_mean_of_the_two_domains(tmp_path):
    detector, (_, swda) = build_detector_and_components(tmp_path, method="swda", swda={"weight": 0.1})
    set_constant_outputs(swda.discriminators[1].linear, 0.0, compute_logit(0.7))
    batch = sample_batch(*TWO_EMPTY_IMAGES)
    expected = 0.1 * -(0.7**5 * math.log(0.3) + 0.3**5 * math.log(0.7)) / 2
    assert swda.compute_losses(batch, detector(batch.images)).losses["swda_global"].item() == pytest.approx(expected)


def test_da_faster_losses(tmp_path):
    detector, (_, method) = build_detector_and_components(tmp_path, method="da_faster")
    set_constant_outputs(method.cell_discriminator[-1], compute_logit(0.8))
    set_constant_outputs(method.instance_discriminator[-1], compute_logit(0.5))
    features = detector(sample_batch(*TWO_EMPTY_IMAGES).images)
    losses = method.compute_domain_losses(features._replace(instances=detector.heads.compute_instances(features)), 1)
    assert [loss.item() for loss in losses.values()] == pytest.approx([-math.log(0.8), math.log(2), 0.09])


def test_da_faster_losses_are_invariant_to_feature_scale(tmp_path):
    detector, (_, method) = build_detector_and_components(tmp_path, method="da_faster")
    features = detector(sample_batch(*TWO_EMPTY_IMAGES).images)
    instances = detector.heads.compute_instances(features)

    def losses(factor):
        maps = {stride: factor * values for stride, values in features.maps.items()}
        scaled = features._replace(maps=maps, instances=instances._replace(vectors=factor * instances.vectors))
        return method.compute_domain_losses(scaled, 1)

    torch.testing.assert_close(losses(1e5), losses(100))


@pytest.mark.parametrize(
    ("variant", "expected"),
    [("binary_entropy", 0.721928), ("paper", 0.721928), ("printed", 0.257542), ("code", 0.257542)],
)
def test_attention_is_the_entropy_of_the_domain_probability(variant, expected):
    """−0.8 log₂ 0.8 is 0.257542, and −0.2 log₂ 0.2 is 0.464386. Stored files call binary_entropy `paper`."""
    attention = EntropyAttention(EntropyAttention.Options(variant=variant), schema.Detector(), {8: 8})
    set_pixel_probability(attention.discriminator, 0.8)
    outputs = {}
    attention.transform_features(8, torch.ones(1, 8, 2, 2, requires_grad=True), torch.tensor([[16, 16]]), outputs)
    weights = outputs["attention"]
    assert weights.flatten().tolist() == pytest.approx([expected] * 4, abs=1e-5)
    assert weights.requires_grad == (variant == "code")


@pytest.mark.parametrize("residual", [False, True])
def test_attention_scales_the_input_of_the_next_stage(tmp_path, residual):
    detector, _ = build_detector_and_components(tmp_path, method="meaa", meaa={"variant": "code", "residual": residual})
    detector.net.attention.discriminator[-1].weight.data.zero_()  # an undecided D1: −½ log₂ ½ = ½
    images = sample_batch(*TWO_EMPTY_IMAGES).images
    gated = detector(images)
    del detector.layers["entropy_attention"]
    plain = detector(images, lambda stride, features: features * (residual + 0.5) if stride == 8 else features)
    torch.testing.assert_close(gated.maps, plain.maps)
    assert (gated.maps[32] - detector(images).maps[32]).abs().max() > 0.1


@pytest.mark.parametrize(
    ("variant", "weights"),
    [
        ("binary_entropy", [2, 2, 1.721928]),
        ("printed", [1.5, 1.5, 1.257542]),
        ("code", [4 / 16, 1 + math.log(2), 1.500402]),
    ],
)
def test_the_context_is_weighted_by_entropy(variant, weights):
    context = EntropyContext(EntropyContext.Options(variant=variant), schema.Detector(), {8: 8, 16: 8, 32: 8})
    for extractor in context.extractors if variant == "code" else ():
        extractor[-2].weight.data.fill_(0.1)  # all 16 channels alike
    for discriminator, probability in zip(context.discriminators, [0.5, 0.5, 0.8], strict=True):
        if variant != "code":
            set_constant_outputs(discriminator[0], compute_logit(probability))
        elif isinstance(discriminator, torch.nn.Linear):
            set_constant_outputs(discriminator, 0.0, compute_logit(probability))
    maps = {stride: torch.rand(1, 8, 2, 2) for stride in (8, 16, 32)}
    outputs = {}
    weighted = context.compute_context(maps, torch.tensor([[64, 64]]), outputs)
    assert (weighted / outputs["context_vectors"].flatten(1))[0, ::16].tolist() == pytest.approx(weights, rel=1e-5)


def test_instance_norm_removes_an_images_own_moments_and_ignores_padding(tmp_path):
    detector, _ = build_detector_and_components(tmp_path, method="ibn")
    layer = detector.layers["instance_norm"]
    weight, bias = layer.get_affine_parameters(8)
    features = 5 + 3 * torch.randn(1, 40, 6, 6)
    assert bias.abs().max() > 0.1
    expected = torch.nn.functional.instance_norm(features[..., :4, :5], None, None, weight, bias, eps=1e-3)
    actual = layer.transform_features(8, features, torch.tensor([[32, 40]]), {})
    torch.testing.assert_close(actual[..., :4, :5], expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_boxes_follow_their_pixels_through_a_warp(seed):
    torch.manual_seed(seed)
    pixels = torch.zeros(3, 50, 70)
    pixels[:, 20:30, 28:44] = 255
    images = ImageBatch.from_images([pixels])
    targets = Targets(torch.tensor([[[28.0, 20, 44, 30]]]), torch.tensor([[1]]))
    images, targets = warp_images(images, targets, torch.tensor([[0.5 + seed / 6]]), torch.tensor([[60, 80]]))
    rows, columns = (images.pixels[0, 0] > 127).nonzero().T
    extent = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()
    torch.testing.assert_close(targets.boxes[0, 0], extent, atol=0.8, rtol=0)
    assert targets.labels.item() == 1


def test_mixup_blends_evenly_and_keeps_both_sets_of_boxes(tmp_path):
    _, (_, mixup) = build_detector_and_components(tmp_path, method="mixup")
    batch = sample_batch((64, 64, 1, 0), (64, 64, 1, 0))
    batch.images.pixels[0] = 20
    batch.images.pixels[1] = 200
    batch.targets.boxes[:] = torch.tensor([24, 24, 40, 40])
    batch.targets.labels[:] = torch.tensor([[0], [2]])
    mixed = mixup.transform_batch(batch)
    assert mixed.images.pixels[:, 0, 32, 32].tolist() == pytest.approx([110, 110])
    assert mixed.targets.labels.tolist() == [[0, 2], [2, 0]]


def test_jigen_permutes_whole_tiles():
    permutations = torch.from_numpy(select_permutations())
    tiles = torch.arange(9).view(3, 3)
    assert len(permutations.unique(dim=0)) == 31
    assert (permutations.sort(1)[0] == permutations[0]).all()
    permuted = permute_tiles(
        ImageBatch.from_images([tiles.repeat_interleave(4, 0).repeat_interleave(5, 1).expand(3, -1, -1)]),
        permutations[7:8],
    )
    assert torch.equal(
        permuted.pixels[0, 0, :12, :15], permutations[7].view(3, 3).repeat_interleave(4, 0).repeat_interleave(5, 1)
    )


def test_dmcl_penalises_the_largest_sixteenth():
    other = torch.zeros(1, 2, 4, 8)
    other[0, 0, 0, :3] = torch.tensor([2, 1, 0.5])
    penalty = compute_contrast_penalty(torch.zeros_like(other), other, torch.ones(1, 1, 4, 8))
    assert penalty.item() == pytest.approx((2 - 0.01 + 0.5 - 0.01) / 2)


def test_the_moving_average(tmp_path):
    detector, (_, ema) = build_detector_and_components(
        tmp_path, steps=4, method="deepall", extras=["ema"], ema={"horizon": 0.5}
    )
    bias = detector.net.rpn_head.rpn_cls.bias
    values = []
    for step, value in enumerate([2, 4, 7, 9], 1):
        bias.data.fill_(value)
        ema.after_step(step)
        values.append(bias[0].item())
    assert values == [2, 4, 7, 7]  # the averages are 2, 3, 5 and 7, and only the last is copied back


def test_teacher_thresholds_follow_class_confidence(tmp_path):
    _, (_, teacher) = build_detector_and_components(tmp_path, method="deepall", extras=["teacher"])
    # The confidences are 0.75 and 0.5, so the thresholds are 0.7 and 0.467. The last box but one covers the first.
    scores = [0.9, 0.6, 0.55, 0.45, 0.2, 0.2, 0.05]
    labels = [0, 0, 1, 1, 2, 2, 0]
    boxes = torch.tensor([[20.0 * index, 0, 20 * index + 10, 10] for index in (0, 1, 2, 3, 4, 0, 5)])
    targets = teacher.compute_pseudo_labels(Detections(boxes[None], torch.tensor([labels]), torch.tensor([scores])))
    assert targets.labels.tolist() == [[0, IGNORED, 1, IGNORED, IGNORED, EMPTY, EMPTY]]
    assert [count.item() for count in teacher.compute_losses(None, None).metrics.values()] == [1, 1, 0]


def test_masked_target_images_join_the_batch(tmp_path):
    _, (_, teacher) = build_detector_and_components(tmp_path, method="deepall", extras=["teacher"])
    batch = sample_batch((64, 96, 2, 0), (64, 96, 1, 0))
    joined = teacher.transform_batch(batch)
    assert joined.images.sizes.tolist() == [[64, 96]] * 2 + [[70, 50]] * 2
    assert torch.equal(joined.images.pixels[:2, :, :64], batch.images.pixels.float())
    assert torch.equal(joined.targets.labels[:2, :2], batch.targets.labels)
    assert 0.1 < (joined.images.pixels[2:, :, :, :64] != batch.adapt.pixels).float().mean() < 0.5


@pytest.mark.parametrize("name", EFFECTS)
def test_an_effect_changes_only_images_with_a_nonzero_amount(name):
    torch.manual_seed(0)
    images = 0.1 + 0.8 * torch.rand(2, 3, 40, 50)
    plain, changed = EFFECTS[name](images, torch.tensor([0.0, 1.0]).view(2, 1, 1, 1))
    torch.testing.assert_close(plain, images[0])
    assert (changed - images[1]).abs().max() > 0.02


def test_weather_strength_increases_with_progress(tmp_path):
    _, (_, weather) = build_detector_and_components(
        tmp_path, method="deepall", extras=["weather"], weather={"probability": 1}
    )
    changes = []
    for progress in (0, 0.1, 0.5, 0.8):
        torch.manual_seed(0)
        batch = sample_batch(*TWO_EMPTY_IMAGES, progress=progress)
        changes.append((weather.transform_batch(batch).images.pixels - batch.images.pixels).abs().mean().item())
    assert changes[0] < 1e-3 < changes[1] < changes[2] == changes[3]


def test_colour_norm_is_invariant_to_channel_gain_and_offset(tmp_path):
    detector, _ = build_detector_and_components(tmp_path, method="deepall", extras=["colour_norm"])
    plain, _ = build_detector_and_components(tmp_path, method="deepall")
    image = 200 * torch.rand(3, 50, 70)
    veiled = image * torch.tensor([0.7, 1.0, 0.9]).view(3, 1, 1) + torch.tensor([0, 50, 30]).view(3, 1, 1)
    with_norm, without = (
        (model(ImageBatch.from_images([image])).maps[8] - model(ImageBatch.from_images([veiled])).maps[8]).norm()
        for model in (detector, plain)
    )
    assert with_norm < 0.1 * without
