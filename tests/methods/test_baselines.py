"""The losses of the papers' baselines, against values worked by hand or an independent formula."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from halocline.config import schema
from halocline.methods import maf
from halocline.methods.dg_yolo import compute_irm_penalty
from halocline.methods.icr_ccr import compute_consistency_weights
from halocline.methods.isw import select_sensitive_entries
from halocline.methods.scda import Clusters, cluster_points, crop_patches
from halocline.methods.wst_bsr import compute_background_loss, compute_self_training_loss, select_reliable_detections
from halocline.modeling.layers.context import StrongWeakContext, TransferabilityCalibration
from halocline.structures.batches import EMPTY, Features, ImageBatch, Instances, Samples, Targets
from tests.helpers.components import (
    build_detector_and_components,
    compute_logit,
    set_constant_outputs,
    set_pixel_probability,
)
from tests.helpers.scenes import sample_batch

pytestmark = pytest.mark.integration

SIZES = torch.tensor([[64, 64]])
CHANNELS = {8: 8, 16: 8, 32: 8}


def build_method(directory, method, **options):
    detector, (_, component) = build_detector_and_components(directory, method=method, **{method: options})
    return detector, component


def build_constant_features(detector):
    """Maps of ones for one image, with two regions and a padding slot."""
    maps = {stride: torch.ones(1, detector.channels[stride], 64 // stride, 64 // stride) for stride in (8, 16, 32)}
    instances = Instances(torch.rand(1, 3, detector.instance_width), torch.tensor([[True, True, False]]))
    return Features(maps, (), SIZES, {}, instances=instances)


def run_detector(detector, batch):
    features = detector(batch.images)
    return features._replace(instances=detector.compute_losses(features, batch.targets)[1])


def convert_to_floats(losses):
    return {name: loss.item() for name, loss in losses.items()}


def test_dg_yolo_domain_loss_is_a_binary_cross_entropy_of_the_softmax(tmp_path):
    detector, method = build_method(tmp_path, "dg_yolo", weight=0.5)
    set_constant_outputs(method.discriminator.linear, *map(math.log, [0.1, 0.6, 0.3]))
    batch = sample_batch((64, 64, 2, 0), (64, 64, 1, 0))  # Both are of domain 1.
    losses = method.compute_losses(batch, run_detector(detector, batch)).losses
    assert losses["dg_yolo_domain"].item() == pytest.approx(0.5 * -math.log(0.9 * 0.6 * 0.7) / 3)


@pytest.mark.parametrize("seed", range(3))
def test_the_irm_penalty_equals_autograds(seed):
    torch.manual_seed(seed)
    valid = torch.rand(2, 20) < 0.8
    positive = valid & (torch.rand(2, 20) < 0.4)
    anchors = Samples(torch.randn(2, 20), positive.long(), *torch.randn(2, 2, 20, 4), positive, valid)
    regions = Samples(torch.randn(2, 20, 4), torch.randint(4, (2, 20)), *torch.randn(2, 2, 20, 4), positive, valid)
    scale = torch.ones((), requires_grad=True)
    losses = [
        F.softplus(-scale * anchors.logits[positive]).mean(),
        F.softplus(scale * anchors.logits[valid & ~positive]).mean(),
        F.cross_entropy(scale * regions.logits[valid], regions.labels[valid]),
        sum(F.l1_loss(scale * each.deltas[positive], each.target_deltas[positive]) for each in (anchors, regions)),
    ]
    expected = sum(torch.autograd.grad(loss, scale)[0] ** 2 for loss in losses)
    torch.testing.assert_close(compute_irm_penalty(anchors, regions), expected)


def test_ciddg_losses(tmp_path):
    """Domain 1 has two regions of class 0, one of class 2, a background region and a padding slot."""
    detector, method = build_method(tmp_path, "ciddg", weight=2.0)
    discriminators = [*method.class_discriminators, method.shared_discriminator]
    for discriminator, probability in zip(discriminators, [0.5, 0.9, 0.2, 0.4], strict=True):
        set_constant_outputs(discriminator[-1], *map(math.log, [0.05, probability, 0.95 - probability]))
    labels = torch.tensor([[0, 0, 2, 3, 3]])
    valid = torch.arange(5)[None] < 4
    samples = Samples(None, labels, None, None, labels < 3, valid)
    instances = Instances(torch.rand(1, 5, detector.instance_width), valid, region_samples=samples)
    losses = method.compute_losses(
        sample_batch((64, 64, 0, 0)), Features({}, (), SIZES, {}, instances=instances)
    ).losses
    assert method.region_counts.tolist() == [[1, 1, 1], [3, 1, 2], [1, 1, 1]]
    prior_weights = [1 / (3 * 3 / 6)] * 2 + [1 / (3 * 2 / 6)]
    assert convert_to_floats(losses) == pytest.approx(
        {
            "ciddg_conditional": 2 * -math.log(0.5 * 0.5 * 0.2) / 4,
            "ciddg_normalised": 2 * -math.log(0.4) * np.mean(prior_weights),
        }
    )


def test_isw_penalises_the_selected_correlations(tmp_path):
    _, method = build_method(tmp_path, "isw", strides=[8])
    inputs = 30 * torch.randn(2, 40, 8, 8)
    method.mask_8.zero_()[0, 1:3] = 1
    features = Features({}, (), torch.tensor([[64, 40]] * 2), {"unnormalised_8": inputs})
    expected = np.mean([np.abs(np.corrcoef(image[..., :5].flatten(1))[0, 1:3]) for image in inputs])
    assert method.compute_losses(None, features).losses["isw_covariance"].item() == pytest.approx(
        0.6 * expected, rel=1e-4
    )


def test_isw_selects_the_entries_outside_the_lowest_cluster():
    variance = torch.full((4, 4), 50.0)
    variance[np.triu_indices(4, 1)] = torch.tensor([0.1, 9.0, 0.2, 4.0, 0.15, 4.2])
    assert select_sensitive_entries(variance).nonzero().tolist() == [[0, 2], [1, 2], [2, 3]]
    assert not select_sensitive_entries(torch.zeros(4, 4)).any()


def test_isw_selects_once_before_its_loss_starts(tmp_path):
    _, method = build_method(tmp_path, "isw")
    entry_counts = []
    for step in range(1, 4):
        method.after_step(step)
        entry_counts.append(method.mask_8.sum().item())
    assert entry_counts[0] == 40 * 39 / 2 > entry_counts[1] == entry_counts[2] > 0
    assert [step > method.start_fraction * 10 for step in range(1, 4)] == [False, False, True]


def test_maf_losses_and_its_weighted_reversal(tmp_path, monkeypatch):
    detector, method = build_method(tmp_path, "maf", weight=1.0)
    for discriminator, probability in zip(method.cell_discriminators, [0.2, 0.5, 0.9], strict=True):
        set_constant_outputs(discriminator[-1], 0.0, compute_logit(probability))
    features = build_constant_features(detector)
    vectors = features.instances.vectors.requires_grad_()
    losses = method.compute_domain_losses(features, 1)
    head = detector.net.roi_head.bbox_head
    aggregated = torch.cat([vectors, head.fc_cls(vectors).softmax(2), head.fc_reg(vectors)], 2)
    probabilities = method.instance_discriminator(aggregated).softmax(2)[0, :2, 1]
    expected = {"maf_low": 0.2, "maf_middle": 0.5, "maf_high": 0.9, "maf_instance": probabilities.prod().item() ** 0.05}
    assert convert_to_floats(losses) == pytest.approx(
        {name: -math.log(value) for name, value in expected.items()}, rel=1e-5
    )

    monkeypatch.setattr(maf, "reverse_gradient", lambda inputs, factor: inputs)
    plain_loss = method.compute_domain_losses(features, 1)["maf_instance"]
    actual, plain = (torch.autograd.grad(loss, vectors)[0][0, :2] for loss in (losses["maf_instance"], plain_loss))
    assert plain.norm() > 0
    torch.testing.assert_close(actual, -0.3 * probabilities[:, None] * plain, atol=1e-9, rtol=1e-3)


def test_scda_clusters_and_crops():
    points = torch.tensor([[[500.0, 500], [0, 0], [2, 4], [50, 0], [52, 2], [54, 4]]])
    centres, is_member = cluster_points(points, torch.arange(6)[None] > 0, 2)
    assert centres.tolist() == [[[1, 2], [52, 2]]]
    assert is_member.int().tolist() == [[[0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]]
    image = 255 * torch.rand(3, 20, 50)
    patches = crop_patches(ImageBatch.from_images([image]), torch.tensor([[[25.0, 8], [49, 19]]]), 10)
    expected = torch.stack([image[:, 3:13, 20:30], image[:, 10:, 40:]]) / 127.5 - 1
    torch.testing.assert_close(patches, expected, atol=1e-4, rtol=0)


def test_scda_losses_and_the_parameters_that_each_reaches(tmp_path):
    """The discriminators call a patch real with probability 0.8 and 0.4, and a cluster is source with 0.25."""
    detector, method = build_method(tmp_path, "scda", weight=0.1)
    for discriminator, probability in zip(method.discriminators, [0.8, 0.4], strict=True):
        set_constant_outputs(discriminator[-1], compute_logit(probability))
    set_constant_outputs(method.weighting_estimator[-1], compute_logit(0.75))
    vectors = torch.rand(2, 24, detector.instance_width, requires_grad=True)
    clusters = Clusters(vectors, torch.rand(2, 3, 64, 64), torch.ones(2))
    losses = method.compute_cluster_losses(clusters, clusters)
    log = math.log
    assert convert_to_floats(losses) == pytest.approx(
        {
            "scda_discriminators": -(log(0.8) + 1.25 * log(0.2) + 0.25 * log(0.4) + 1.25 * log(0.6)) / 6,
            "scda_weighting": -(log(0.25) + log(0.75)) / 2,
            "scda_decoders": -(log(0.8) + 0.25 * log(0.4)) / 2,
            "scda_alignment": -0.1 * (0.25 * log(0.8) + log(0.4)),
        }
    )
    tensors = [next(each.parameters()) for each in (method.discriminators, method.weighting_estimator, method.decoders)]
    for index, loss in enumerate(losses.values()):
        gradients = torch.autograd.grad(loss, [*tensors, vectors], allow_unused=True, retain_graph=True)
        assert [gradient is not None for gradient in gradients] == [other == index for other in range(4)]


def test_dd_mrl_appends_labelled_translations_and_classifies_five_domains(tmp_path):
    detector, method = build_method(tmp_path, "dd_mrl", weight=0.1)
    batch = sample_batch((64, 64, 2, 0), (40, 64, 1, 0))
    batch.adapt.pixels[:] //= 4
    diversified = method.transform_batch(batch)
    assert torch.equal(diversified.targets.boxes, batch.targets.boxes.repeat(4, 1, 1))
    assert diversified.images.pixels[::2].mean((1, 2, 3)).tolist() == pytest.approx([127, 32, 32, 32], abs=20)
    probabilities = [0.1, 0.2, 0.3, 0.35, 0.05]
    set_constant_outputs(method.discriminator[-1], *map(math.log, probabilities))
    loss = method.compute_losses(diversified, detector(diversified.images)).losses["mrl_cell"]
    assert loss.item() == pytest.approx(-0.1 * np.log(probabilities).mean())


def test_htcn_losses_and_fusion(tmp_path):
    detector, method = build_method(tmp_path, "htcn", weight=1.0)
    pixel, middle, high = detector.layers["transferability_calibration"].discriminators
    set_pixel_probability(pixel, 0.8)
    for layer, probability in [(middle.linear, 0.6), (high.linear, 0.7), (method.instance_discriminator[-1], 0.1)]:
        set_constant_outputs(layer, 0.0, compute_logit(probability))
    features = build_constant_features(detector)
    assert convert_to_floats(method.compute_domain_losses(features, 1)) == pytest.approx(
        {
            "htcn_pixel": 0.04,
            "htcn_middle": -0.15 * math.log(0.6),
            "htcn_high": -(0.3**3) * math.log(0.7),
            "htcn_instance": -0.5 * 0.9**3 * math.log(0.1),
        },
        rel=1e-4,
    )
    vector = features.instances.vectors[0, 0]
    outer_product = vector[:256, None] * vector[256:]
    expected = torch.einsum("fc,fd,cd->d", outer_product, method.region_projection, method.context_projection)
    torch.testing.assert_close(method.fuse_vectors(features.instances.vectors)[0, 0], expected / math.sqrt(128))


@pytest.mark.parametrize("probability", [0.0, 1.0])
def test_htcn_translates_both_domains(tmp_path, probability):
    _, method = build_method(tmp_path, "htcn", translation_probability=probability)
    batch = sample_batch((64, 64, 1, 0))
    batch.adapt.pixels[:] //= 4
    result = method.transform_batch(batch)
    means = [images.pixels[..., :50].float()[:, :, :64].mean().item() for images in (result.images, result.adapt)]
    assert means == pytest.approx([32, 127] if probability else [127, 32], abs=5)


def test_htcn_weights_the_maps_by_entropy():
    """The entropy of 0.8 is 0.500402 nats."""
    layer = TransferabilityCalibration(None, schema.Detector(), CHANNELS)
    set_pixel_probability(layer.discriminators[0], 0.8)
    set_constant_outputs(layer.discriminators[1].linear, 0.0, compute_logit(0.8))
    weights = [layer.transform_features(stride, torch.ones(1, 8, 4, 4), SIZES, {}).mean().item() for stride in (8, 16)]
    assert weights == pytest.approx([1.499598 / (2 - math.log(2)), 1.500402 / (1 + math.log(2))], rel=1e-5)


def test_swdas_context_is_independent_of_the_batch_and_detached_from_the_backbone():
    layer = StrongWeakContext(None, schema.Detector(), CHANNELS).eval()
    set_pixel_probability(layer.discriminators[0], 0.8)
    maps = {stride: torch.rand(2, 8, 64 // stride, 64 // stride, requires_grad=True) for stride in CHANNELS}
    context = layer.compute_context(maps, SIZES.repeat(2, 1), {})
    torch.testing.assert_close(context[:, 0], maps[8].mean((1, 2, 3)))
    torch.testing.assert_close(context[:1], layer.compute_context({key: maps[key][:1] for key in maps}, SIZES, {}))
    context.sum().backward()
    assert [values.grad for values in maps.values()] == [None] * 3


def test_icr_ccr_losses(tmp_path):
    detector, method = build_method(tmp_path, "icr_ccr", weight=0.5)
    set_constant_outputs(method.image_classifier, *map(compute_logit, [0.2, 0.9, 0.6]))
    set_constant_outputs(method.instance_discriminator[-1], compute_logit(0.8))
    set_constant_outputs(detector.net.roi_head.bbox_head.fc_cls, *map(math.log, [0.7, 0.1, 0.1, 0.1]))
    batch = sample_batch((64, 64, 2, 1))
    batch.targets.labels[0, :2] = 1
    losses = method.compute_losses(batch, run_detector(detector, batch)).losses
    assert losses["icr_presence"].item() == pytest.approx(-math.log(0.8 * 0.9 * 0.4) / 3)
    expected = 0.5 * 0.1 * -(math.log(0.2) + math.exp(0.5) * math.log(0.8)) / 2
    assert losses["ccr_instance"].item() == pytest.approx(expected, rel=1e-5)
    assert compute_consistency_weights(torch.zeros(1, 2), torch.tensor([[[0.0, 0, 3]]])).item() == 1


def test_bsr_selects_three_regions_for_each_foreground_one():
    background = torch.tensor([[0.9, 0.1, 0.6, 0.01, 0.7, 0.95]])
    logits = torch.stack([0.5 * (1 - background), 0.5 * (1 - background), background], 2).log()
    expected = sum(-((0.5 - p) ** 2) * math.log(p * (1 - p)) / 2 for p in (0.1, 0.6, 0.7)) / 5
    assert compute_background_loss(logits, background != 0.01).item() == pytest.approx(expected, rel=1e-5)


def test_bsr_does_not_grow_with_the_scale_of_the_logits():
    logits = torch.tensor([[[50.0, 0], [0, 50]]], requires_grad=True)
    loss = compute_background_loss(logits, torch.ones(1, 2, dtype=torch.bool))
    assert loss.item() == pytest.approx(-(0.49**2) * math.log(0.01 * 0.99) / 2, rel=1e-4)
    assert not torch.autograd.grad(loss, logits)[0].any()


@pytest.mark.parametrize(("threshold", "labels"), [(0.67, [1, EMPTY, 0]), (0.68, [EMPTY, EMPTY, 0])])
def test_wst_keeps_the_detections_that_their_neighbours_support(threshold, labels):
    """The first box's reliability is (0.95 + 0.8 × 0.5) / 2 = 0.675, and it suppresses the second."""
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [30, 30, 40, 40]])[None, :, None].repeat(1, 1, 2, 1)
    probabilities = torch.tensor([[[0, 0.95, 0.05], [0.1, 0.5, 0.4], [0.7, 0.2, 0.1]]])
    targets = select_reliable_detections(boxes, probabilities, torch.ones(1, 3, dtype=torch.bool), 0.5, threshold)
    assert targets.labels[0, [0, 2, 1]].tolist() == labels
    torch.testing.assert_close(targets.boxes[0, [0, 2, 1]], boxes[0, :, 0])


def test_wst_trains_the_positives_and_the_easiest_third_of_the_hard_negatives():
    regions = torch.tensor([[[20.0 * index, 0, 20 * index + 10, 10] for index in range(6)]])
    foreground = torch.tensor([[0.9, 0.6, 0.8, 0.1, 0.3, 0.2]])
    logits = torch.stack([foreground, 1 - foreground], 2).log()
    pseudo_labels = Targets(regions[:, :2], torch.tensor([[0, EMPTY]]))
    loss = compute_self_training_loss(logits, regions, torch.ones(1, 6, dtype=torch.bool), pseudo_labels)
    assert loss.item() == pytest.approx(-math.log(0.9 * 0.7) / 6)


def test_the_moving_average_follows_the_running_statistics(tmp_path):
    detector, (*_, ema) = build_detector_and_components(tmp_path, method="iternorm", extras=["ema"])
    detector(sample_batch((64, 64, 0, 0)).images)
    ema.after_step(1)
    torch.testing.assert_close(ema.averaged_detector.state_dict(), detector.state_dict())
