from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from halocline.config import schema
from halocline.errors import HaloclineError
from halocline.inference.engine import detect_images
from halocline.io.hashing import hash_file
from halocline.methods.component import Component, LossOutput
from halocline.modeling.detector import Detector
from halocline.structures.batches import EMPTY, IGNORED, ImageDetections
from halocline.structures.tables import Split
from halocline.training.loader import ImageCache, Loader
from halocline.training.loop import fit_detector
from halocline.training.optimizer import compute_lr_factor
from halocline.training.sampler import SampleSpec, StepSpec, sample_batches
from tests.helpers.scenes import sample_batch

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_shows_every_image_in_full_batches_of_one_orientation(seed):
    rng = np.random.default_rng(seed)
    is_portrait = rng.random(rng.integers(1, 40)) < 0.4
    size = int(rng.integers(1, 6))
    epoch = list(
        islice(sample_batches(is_portrait, 4, schema.Train(batch_size=size), seed), -(-len(is_portrait) // size))
    )
    assert {sample.image for batch in epoch for sample in batch} == set(range(len(is_portrait)))
    assert all(len(batch) == size and all(sample.view_row // 4 == sample.image for sample in batch) for batch in epoch)
    assert sum(len({is_portrait[sample.image] for sample in batch}) > 1 for batch in epoch) <= 2


def test_views_follow_view_probability_and_keep_the_image_order():
    settings = schema.Train(batch_size=10, view_probability=0.3)
    plain, styled = (np.array(list(islice(sample_batches(np.zeros(50, bool), n, settings, 0), 400))) for n in (1, 4))
    assert np.bincount(styled[..., 1].ravel() % 4) / 4000 == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.03)
    assert (plain[..., 1] == plain[..., 0]).all()
    assert (plain[..., [0, 2]] == styled[..., [0, 2]]).all()


def test_learning_rate_schedules():
    step = schema.Train(schedule="step", warmup_steps=10)
    cosine = schema.Train(warmup_steps=0)
    factors = [compute_lr_factor(completed_steps, 120, step) for completed_steps in (0, 5, 10, 79, 80, 109, 110)]
    assert factors == pytest.approx([0.001, 0.5005, 1, 1, 0.1, 0.1, 0.01])
    assert [compute_lr_factor(completed_steps, 120, cosine) for completed_steps in (0, 40, 60)] == pytest.approx(
        [1, 0.75, 0.5]
    )
    late = schema.Train(schedule="late_step", warmup_steps=0)
    assert [
        compute_lr_factor(completed_steps, 70000, late) for completed_steps in (0, 49999, 50000, 69999)
    ] == pytest.approx([1, 1, 0.1, 0.1])


@pytest.fixture
def white_box(tmp_path):
    """A black 200×100 image with one white box and a crowd, and a is_portrait one with nothing."""
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[20:60, 40:100] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.new("RGB", (50, 100)).save(tmp_path / "b.png")
    a, b = hash_file(tmp_path / "a.png"), hash_file(tmp_path / "b.png")
    images = [("a.png", "d", 200, 100, a, True), ("b.png", "d", 50, 100, b, True)]
    return Split.from_rows(images, [(0, 2, 40, 20, 100, 60, False, False), (0, 1, 0, 0, 20, 10, False, True)])


def find_bright_box(image):
    rows, columns = (image[0] > 127).nonzero().T
    return [columns.min().item(), rows.min().item(), columns.max().item() + 1, rows.max().item() + 1]


@pytest.mark.parametrize("cache", ["0", "1"])
def test_boxes_follow_their_pixels_through_resizing_and_flipping(tmp_path, white_box, cache, monkeypatch):
    monkeypatch.setenv("HALOCLINE_CACHE_MB", cache)
    loader = Loader(tmp_path, white_box, lambda width, height: (width // 2, height // 2))
    steps = [StepSpec(0, [SampleSpec(0, 0, True), SampleSpec(0, 0, False), SampleSpec(1, 1, True)], [])] * 2
    for batch in loader.load_batches(steps, CPU):
        boxes, labels = batch.targets
        assert boxes[:2, 0].tolist() == [[50, 10, 80, 30], [20, 10, 50, 30]]
        assert [find_bright_box(image) for image in batch.images.pixels[:2]] == [[50, 10, 80, 30], [20, 10, 50, 30]]
        assert boxes[0, 1].tolist() == [90, 0, 100, 5]
        assert labels.tolist() == [[2, IGNORED], [2, IGNORED], [EMPTY, EMPTY]]
        assert batch.images.sizes.tolist() == [[50, 100], [50, 100], [50, 25]]
    (tmp_path / "a.png").write_bytes(b"")
    with nullcontext() if cache == "1" else pytest.raises(HaloclineError, match=r"a\.png"):
        next(loader.load_batches(steps, CPU))


def test_detections_come_back_in_the_files_pixels(tmp_path, white_box, monkeypatch):
    detector = Detector(schema.Detector(long_side=100, short_side=100), "abc", None)

    def find_white(images, score_threshold=None):
        boxes = [torch.tensor([find_bright_box(image)] if image.any() else []).view(-1, 4).float() for image in images]
        return [ImageDetections(box, torch.full((len(box),), 2), torch.ones(len(box))) for box in boxes]

    monkeypatch.setattr(detector, "detect_objects", find_white)
    detections = detect_images(detector, tmp_path, white_box.images[::-1], CPU, "fp32")
    assert detections.to_numpy().tolist() == [[1, 2, 1, 40, 20, 100, 60]]


@pytest.mark.integration
def test_the_detector_learns_a_scene():
    torch.manual_seed(0)
    batch = sample_batch((96, 96, 1, 0))
    images = batch.images.pixels
    targets = batch.targets
    targets.boxes[0, 0] = torch.tensor([20, 30, 60, 64])
    images[0] //= 8
    images[0][:, 30:64, 20:60] += 200
    detector = Detector(schema.Detector(rois=32, proposals=50), "abc", Path("weights"))
    settings = schema.Train(warmup_steps=5)
    metrics = fit_detector(detector, [], [batch] * 60, 60, settings, CPU, "fp32")
    (detections,) = detector.eval().detect_objects(images)
    assert metrics["loss"].iloc[-1] < 0.3 * metrics["loss"].iloc[0]
    assert detections.labels[0] == targets.labels[0, 0]
    torch.testing.assert_close(detections.boxes[0], targets.boxes[0, 0], atol=4, rtol=0)


@pytest.mark.integration
def test_divergence_names_the_term_and_the_step():
    class NonFiniteLoss(Component):
        def compute_losses(self, batch, features):
            return LossOutput({"fragile": torch.tensor(float("inf") if batch.progress > 0 else 0.0)}, {})

    batches = [sample_batch((64, 64, 1, 0), progress=completed_steps / 3) for completed_steps in range(3)]
    with pytest.raises(HaloclineError, match="fragile stopped being finite at step 2"):
        fit_detector(
            Detector(schema.Detector(), "abc", None), [NonFiniteLoss(None)], batches, 3, schema.Train(), CPU, "fp32"
        )


@pytest.mark.integration
def test_a_rate_far_too_high_is_reported_as_divergence():
    torch.manual_seed(0)
    settings = schema.Train(optimizer="sgd", lr=1e6, warmup_steps=0, clip_norm=None)
    batches = [sample_batch((64, 64, 2, 0))] * 400
    with pytest.raises(HaloclineError, match="Training diverged"):
        fit_detector(Detector(schema.Detector(), "abc", Path("weights")), [], batches, 400, settings, CPU, "fp32")


@pytest.mark.integration
def test_divergence_in_the_last_update_is_reported():
    """Its own loss was finite, and so are the weights."""
    settings = schema.Train(lr=1e3, warmup_steps=0)
    with pytest.raises(HaloclineError, match="the detection loss ended at"):
        fit_detector(
            Detector(schema.Detector(), "abc", None), [], [sample_batch((64, 64, 2, 0))], 1, settings, CPU, "fp32"
        )


def test_gpu_batches_are_padded_to_one_size_per_orientation(tmp_path, white_box):
    images = white_box.images.iloc[[0, 0, 1]].reset_index(drop=True)
    sizes = iter([(100, 50), (100, 80), (30, 60)])
    cache = ImageCache(tmp_path, Split(images, white_box.boxes), lambda *_: next(sizes), 0)
    shapes = [
        cache.load_images([SampleSpec(image, 0, False)], gpu).pixels.shape[2:]
        for gpu in (False, True)
        for image in range(3)
    ]
    assert shapes == [(64, 128), (96, 128), (64, 32), (96, 128), (96, 128), (64, 32)]
