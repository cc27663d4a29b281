"""The whitening layers against an eigendecomposition, in which Newton's iteration acts on each eigenvalue."""

import numpy as np
import pytest
import torch

from halocline.config import schema
from halocline.modeling.layers.whitening import IterativeNormalisation, SwitchableWhitening

SIZES = torch.tensor([[48, 40], [24, 32]])
GROUPS = slice(0, 3), slice(3, 6)  # six channels, in groups of at most four


def compute_reference_matrix(covariance):
    eigenvalues, eigenvectors = np.linalg.eigh(covariance + 1e-5 * np.eye(len(covariance)))
    roots = np.ones_like(eigenvalues)
    for _ in range(5):
        roots = (3 * roots - roots**3 * eigenvalues / eigenvalues.sum()) / 2
    return eigenvectors * roots @ eigenvectors.T / np.sqrt(eigenvalues.sum())


def build_layer(layer_class):
    return layer_class(layer_class.Options(strides=[8], group_size=4), schema.Detector(), {8: 6})


def list_cells(features):
    """Return each image's (C, cells) values, without its padding."""
    pairs = zip(features.detach().double().numpy(), SIZES // 8, strict=True)
    return [values[:, :height, :width].reshape(6, -1) for values, (height, width) in pairs]


@pytest.fixture(params=range(2))
def features(request):
    torch.manual_seed(request.param)
    return torch.einsum("dc,nchw->ndhw", torch.randn(6, 6), torch.randn(2, 6, 6, 5) + torch.randn(2, 6, 1, 1))


def test_iternorm_whitens_by_the_batch_and_predicts_with_running_averages(features):
    layer = build_layer(IterativeNormalisation)
    with torch.autocast("cpu", torch.bfloat16):
        trained = np.hstack(list_cells(layer.transform_features(8, features, SIZES, {})))
    predicted = np.hstack(list_cells(layer.eval().transform_features(8, features, SIZES, {})))
    for group in GROUPS:
        cells = np.hstack(list_cells(features))[group]
        mean = cells.mean(1, keepdims=True)
        matrix = compute_reference_matrix(np.cov(cells, bias=True))
        np.testing.assert_allclose(trained[group], matrix @ (cells - mean), atol=1e-4)
        np.testing.assert_allclose(predicted[group], (0.9 * np.eye(3) + 0.1 * matrix) @ (cells - 0.1 * mean), atol=1e-4)


@pytest.mark.parametrize("is_training", [True, False])
def test_switchable_whitening_mixes_batch_and_image_moments(features, is_training):
    layer = build_layer(SwitchableWhitening)
    layer.estimators["8"].mean_logits.data = torch.tensor([0.2, 0.8]).log()
    layer.estimators["8"].covariance_logits.data = torch.tensor([0.7, 0.3]).log()
    layer.transform_features(8, features, SIZES, {})
    results = list_cells(layer.train(is_training).transform_features(8, features, SIZES, {}))
    rate = 1 if is_training else 0.01
    for group in GROUPS:
        batch = np.hstack(list_cells(features))[group]
        batch_covariance = rate * np.cov(batch, bias=True) + (1 - rate) * np.eye(3)
        for cells, result in zip(list_cells(features), results, strict=True):
            mean = 0.2 * rate * batch.mean(1) + 0.8 * cells[group].mean(1)
            matrix = compute_reference_matrix(0.7 * batch_covariance + 0.3 * np.cov(cells[group], bias=True))
            np.testing.assert_allclose(result[group], matrix @ (cells[group] - mean[:, None]), atol=1e-4)


@pytest.mark.parametrize("layer_class", [IterativeNormalisation, SwitchableWhitening])
def test_an_initialised_layer_keeps_each_channels_deviation(features, layer_class):
    layer = build_layer(layer_class)
    layer.initialise_from_features(8, features, SIZES)
    result = layer.eval().transform_features(8, features, SIZES, {})
    before, after = (np.mean([cells.std(1) for cells in list_cells(each)], 0) for each in (features, result))
    np.testing.assert_allclose(after, before, rtol=0.02)


@pytest.mark.parametrize("layer_class", [IterativeNormalisation, SwitchableWhitening])
def test_the_gradient_matches_finite_differences(features, layer_class):
    layer = build_layer(layer_class)
    direction, weights = torch.randn(2, *features.shape)

    def compute_output(inputs):
        return (layer.transform_features(8, inputs, SIZES, {}) * weights).sum()

    expected = (compute_output(features + 0.01 * direction) - compute_output(features - 0.01 * direction)) / 0.02
    actual = (torch.autograd.grad(compute_output(features.requires_grad_()), features)[0] * direction).sum()
    assert actual.item() == pytest.approx(expected.item(), rel=0.02, abs=0.02)
