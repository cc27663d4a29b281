"""The image translators against NumPy, on padded batches."""

import numpy as np
import pytest
import torch

from halocline.structures.batches import ImageBatch
from halocline.style.translation import match_histograms, match_moments, swap_amplitudes


def translate_first(translator, image, reference):
    """Both batches are padded with a value that would change every statistic."""
    batches = [ImageBatch.from_images([torch.from_numpy(each), torch.zeros(3, 70, 40)]) for each in (image, reference)]
    for batch, each in zip(batches, (image, reference), strict=True):
        batch.pixels[0, :, each.shape[1] :] = batch.pixels[0, :, :, each.shape[2] :] = 255
    result = translator(*batches)
    assert result.isfinite().all()
    return result[0, :, : image.shape[1], : image.shape[2]].numpy()


@pytest.fixture(params=range(3))
def pair(request):
    rng = np.random.default_rng(request.param)
    return rng.integers(60, 200, (3, 30, 44), np.uint8), rng.integers(80, 140, (3, 37, 20), np.uint8)


def test_moments_become_the_references(pair):
    result = translate_first(match_moments, *pair)
    np.testing.assert_allclose(result.mean((1, 2)), pair[1].mean((1, 2)), atol=1e-2)
    np.testing.assert_allclose(result.std((1, 2)), pair[1].std((1, 2)), atol=0.1)


def test_a_level_becomes_the_references_quantile_at_its_middle_rank(pair):
    for result, image, reference in zip(translate_first(match_histograms, *pair), *pair, strict=True):
        ordered = np.sort(image, axis=None)
        ranks = (ordered.searchsorted(image, "left") + ordered.searchsorted(image, "right")) / 2 / image.size
        difference = np.abs(result - np.quantile(reference, ranks, method="inverted_cdf"))
        assert difference.max() <= 1 and difference.mean() < 0.05  # Rounding decides an exact tie.


def test_the_lowest_amplitudes_are_swapped_and_the_phases_kept(pair):
    spectrum, reference_spectrum = (np.fft.fft2(each, norm="forward") for each in pair)
    low = (slice(None), *np.ix_(range(-2, 3), range(-2, 3)))
    spectrum[low] = np.abs(reference_spectrum[low]) * np.exp(1j * np.angle(spectrum[low]))
    expected = np.fft.ifft2(spectrum, norm="forward").real
    np.testing.assert_allclose(translate_first(swap_amplitudes, *pair), expected.clip(0, 255), atol=1e-2)
