"""FFS, AdaIN and the domain classifier."""

import math
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from halocline.config import schema
from halocline.data.ingest import ingest
from halocline.data.synthetic.write import write_demo
from halocline.structures.tables import read_images
from halocline.style.adain import StyleTransfer, apply_adain
from halocline.style.classifier import DomainClassifier, get_label_warning, summarise_labels
from halocline.style.encoder import Encoder, compute_moments
from halocline.style.ffs import farthest_feature_sampling
from halocline.style.pairs import write_pairs
from halocline.style.thumbnails import Thumbnails
from halocline.style.vectors import read_vectors, write_vectors
from halocline.style.views import sample_views

WEIGHTS_DIRECTORY = Path("weights")


@pytest.mark.parametrize("seed", range(5))
def test_each_selection_maximises_the_distance_to_earlier_ones(seed):
    features = np.random.default_rng(seed).normal(size=(60, 8)).astype(np.float32)
    selected = farthest_feature_sampling(features, 20, seed)
    assert len(set(selected)) == 20
    for count in range(1, 20):
        assert selected[count] == cdist(features, features[selected[:count]]).min(1).argmax()


@pytest.mark.parametrize("distinct", [1, 3])
def test_fewer_distinct_styles_than_k(distinct):
    features = np.repeat(np.arange(distinct, dtype=np.float32)[:, None], 4, axis=0)
    assert sorted(features[farthest_feature_sampling(features, 128, 0), 0]) == list(range(distinct))


def test_moments_by_hand():
    features = torch.tensor([[[[1.0, 2.0], [3.0, 6.0]], [[5.0, 5.0], [5.0, 5.0]]]])
    assert compute_moments(features)[0].tolist() == pytest.approx([3, 5, math.sqrt(14 / 3 + 1e-5), math.sqrt(1e-5)])


def test_adain_sets_the_moments():
    torch.manual_seed(0)
    style = compute_moments(3 * torch.randn(2, 4, 9, 9) + 1)
    torch.testing.assert_close(
        compute_moments(apply_adain(torch.randn(2, 4, 5, 7), style)), style, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("count", [0, 3, 20000])
def test_vectors_round_trip(tmp_path, count):
    rows = 2 * np.arange(count)
    vectors = np.random.default_rng(0).random((count, 5), np.float32)
    write_vectors(tmp_path / "v.parquet", rows, vectors)
    assert [part.tolist() for part in read_vectors(tmp_path / "v.parquet")] == [rows.tolist(), vectors.tolist()]


def test_label_entropies_by_hand():
    one_hot = summarise_labels(np.eye(4))
    uniform = summarise_labels(np.full((3, 4), 0.25))
    halves = summarise_labels(np.array([[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]]))
    entropies = [(labels["entropy"], labels["information"]) for labels in (one_hot, uniform, halves)]
    np.testing.assert_allclose(entropies, np.log([[1, 4], [4, 1], [2, 2]]), atol=1e-9)
    assert "one-hot" in get_label_warning(one_hot)
    assert "same label" in get_label_warning(uniform)
    assert get_label_warning(halves) is None


@pytest.fixture(scope="module")
def stylised(tmp_path_factory):
    """Demo scenes stylised in eight styles."""
    directory = tmp_path_factory.mktemp("style")
    write_demo(directory / "demo", 0, 4, 1)
    ingest(directory / "demo", {"train": [f"type{n}" for n in range(1, 7)]}, None, directory / "tables")
    sample_views(read_images(directory / "tables/train"), schema.Scg(views=2), 0).to_parquet(
        directory / "views.parquet"
    )
    thumbnails = Thumbnails(directory / "demo", directory / "tables/train", directory / "views.parquet", 48)
    images = thumbnails.load(thumbnails.select_rows(2))
    torch.manual_seed(0)
    transfer = StyleTransfer("resnet18.tv_in1k", WEIGHTS_DIRECTORY)
    transfer.fit(images, 200)
    transfer.save(directory / "decoder.safetensors")
    transfer = StyleTransfer.load(directory / "decoder.safetensors")
    bases = images[farthest_feature_sampling(transfer.encoder.compute_statistics(images).numpy(), 8, 0)]
    metrics = write_pairs(directory / "pairs.h5", transfer, thumbnails, bases, 20, 0)
    with h5py.File(directory / "pairs.h5") as pairs:
        yield pairs, thumbnails, bases, transfer, metrics


@pytest.mark.integration
def test_a_stylised_image_keeps_its_content_and_takes_the_bases_statistics(stylised):
    pairs, thumbnails, bases, transfer, metrics = stylised
    images = torch.from_numpy(pairs["images"][:, 0])
    originals = thumbnails.load(pairs["content"][:, 0])
    distances = cdist(transfer.encoder.compute_statistics(images), transfer.encoder.compute_statistics(bases))
    assert distances.argmin(1).tolist() == list(range(8))
    grey = [pixels.float().mean(1).flatten(1) for pixels in (images, originals)]
    assert np.diag(1 - cdist(*grey, "correlation")).mean() > 0.8
    assert metrics["style_distance_after"] < 0.4 * metrics["style_distance_before"]
    assert metrics["content_correlation"] > 0.8 > metrics["mirrored_correlation"]


@pytest.mark.integration
def test_the_classifier_generalises_to_held_out_images(stylised, tmp_path):
    pairs, _, bases, _, _ = stylised
    held_out = pairs.attrs["held_out"]
    assert set(pairs["content"][:, :held_out].ravel()).isdisjoint(pairs["content"][:, held_out:].ravel())
    torch.manual_seed(0)
    classifier = DomainClassifier("resnet18.tv_in1k", 8, WEIGHTS_DIRECTORY)
    assert classifier.fit(pairs, 100, 1e-3)["held_out_accuracy"] > 90
    classifier.save(tmp_path / "classifier.safetensors")
    logits = DomainClassifier.load(tmp_path / "classifier.safetensors")(bases)
    assert torch.equal(logits, classifier(bases))
    assert logits.argmax(1).tolist() == list(range(8))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "channel_count", "map_side"),
    [
        ("mambaout_femto", 48, 10),  # channels-last
        ("swin_tiny_patch4_window7_224", 96, 56),  # channels-last, with a fixed input size
        ("vit_tiny_patch16_224", 192, 2),
        ("vit_small_patch14_dinov2", 384, 3),
    ],
)
def test_any_timm_layout_gives_statistics_per_channel_and_images_of_the_input_size(name, channel_count, map_side):
    torch.manual_seed(0)
    pixels = torch.randint(256, (2, 3, 40, 40), dtype=torch.uint8)
    transfer = StyleTransfer(name, None)
    (features,) = transfer.encoder(pixels)
    assert features.shape == (2, channel_count, map_side, map_side)
    statistics = transfer.encoder.compute_statistics(pixels)
    torch.testing.assert_close(statistics[:, :channel_count], features.mean((2, 3)))
    assert transfer(pixels, statistics.flip(0)).shape == pixels.shape
    assert DomainClassifier(name, 3, None)(pixels).shape == (2, 3)


@pytest.mark.integration
def test_channels_last_statistics_equal_those_of_the_last_axis():
    encoder = Encoder("mambaout_femto", None)
    pixels = 255 * torch.rand(2, 3, 192, 192)  # the map has as many rows as channels, so shapes reveal nothing
    (features,) = encoder.body(encoder.standardise(pixels))
    torch.testing.assert_close(encoder.compute_statistics(pixels)[:, :48], features.mean((1, 2)))


@pytest.mark.integration
def test_a_decoder_trains_on_a_transformer_whose_patches_do_not_divide_the_image():
    torch.manual_seed(0)
    transfer = StyleTransfer("vit_tiny_patch16_224", None)
    initial_weight = transfer.decoder[0].weight.clone()
    transfer.fit(torch.randint(256, (4, 3, 40, 40)), steps=2)
    assert transfer.decoder[0].weight.isfinite().all()
    assert not torch.equal(transfer.decoder[0].weight, initial_weight)
