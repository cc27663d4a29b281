"""Tests that need a CUDA device, and are skipped without one."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import Tensor, nn

from halocline.config import schema
from halocline.modeling.architectures import matching
from halocline.runtime.torch_internals import map_tensors
from halocline.training.cuda_graphs import CudaGraphRunner
from halocline.training.gradients import GradientAverager
from halocline.training.loop import fit_detector
from halocline.training.step import accumulate_gradients, seed_micro_batch
from tests.helpers.components import build_detector_and_components
from tests.helpers.scenes import sample_batch, sample_scenes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda")
MIXED_SHAPES = (96, 150, 9, 0), (170, 64, 0, 0)


def copy_to_gpu(batch):
    return map_tensors(Tensor.cuda, batch)


def flatten_gradients(model):
    return torch.cat([weight.grad.flatten().cpu() for weight in model.parameters() if weight.requires_grad])


@pytest.fixture
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def test_losses_gradients_and_detections_match_the_cpu(tmp_path, monkeypatch, without_tf32):
    first = lambda matches: torch.linspace(0.5, 0, matches.shape[1], device=matches.device).expand_as(matches)  # noqa: E731
    monkeypatch.setattr(matching, "sample_priorities", first)
    detector, _ = build_detector_and_components(tmp_path, method="deepall")
    detector.net.rpn_head.rpn_cls.weight.data *= 5
    cuda_detector = deepcopy(detector).cuda()
    batch = sample_batch(*MIXED_SHAPES)
    images, _ = sample_scenes(*MIXED_SHAPES)
    _, expected = accumulate_gradients(detector, "fp32", batch, [])
    _, actual = accumulate_gradients(cuda_detector, "fp32", copy_to_gpu(batch), [])
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-3, atol=1e-5)
    assert (flatten_gradients(cuda_detector) - flatten_gradients(detector)).norm() < 0.01 * flatten_gradients(
        detector
    ).norm()
    for actual, expected in zip(
        cuda_detector.detect_objects([image.cuda() for image in images]), detector.detect_objects(images), strict=True
    ):
        torch.testing.assert_close(actual.scores, expected.scores, rtol=0, atol=1e-3)


def test_a_replay_matches_an_eager_step_on_new_data_and_seeds(tmp_path, without_tf32):
    detector, components = build_detector_and_components(
        tmp_path, method="meaa", extras=["domain_adversary", "colour_norm", "zoom", "mosaic", "weather"]
    )
    model = nn.ModuleList([detector, *components]).cuda().train()
    averager = GradientAverager(model, 1)
    run_eagerly = partial(accumulate_gradients, detector, "fp32")
    runner = CudaGraphRunner(run_eagerly)
    for step in range(4):
        batch = copy_to_gpu(sample_batch(*MIXED_SHAPES, progress=(1 + step) / 4))
        results = []
        for run_step in (run_eagerly, runner):
            averager.clear_gradients()
            seed_micro_batch(GPU, 0, step, 0)
            results.append((run_step(batch, tuple(components))[1].clone(), flatten_gradients(model)))
        torch.testing.assert_close(results[1][0], results[0][0], rtol=1e-3, atol=1e-4)
        assert (results[1][1] - results[0][1]).norm() < 0.01 * results[0][1].norm()
    assert len(runner.graphs) == 1


@pytest.mark.parametrize("architecture", ["faster_rcnn_single", "cascade_rcnn", "retinanet", "atss", "rtmdet"])
def test_every_architecture_trains_and_detects(tmp_path, architecture):
    backbone = {"backbone": "resnet50.tv_in1k", "frozen_stride": 2} if architecture == "faster_rcnn_single" else {}
    detector, _ = build_detector_and_components(
        tmp_path, method="deepall", detector={"architecture": architecture, "min_score": 0, **backbone}
    )
    batch = copy_to_gpu(sample_batch(*MIXED_SHAPES))
    settings = schema.Train(lr=1e-4, warmup_steps=0)
    metrics = fit_detector(detector, [], [batch] * 12, 12, settings, GPU, "bf16")
    loss = metrics["box" if architecture == "rtmdet" else "loss"]  # RTMDet's class target rises as its boxes improve
    assert loss.iloc[-1] < loss.iloc[0]
    assert len(detector.eval().detect_objects([batch.images.pixels[0]])[0].boxes) > 0
