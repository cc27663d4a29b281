import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from scipy.fft import dctn, idctn

from halocline.config import schema
from halocline.style.scg import Styles, render_views
from halocline.style.views import CAST_COLUMNS, GAIN_COLUMNS, sample_views


def make_views(width, height, images=1, seed=0, **settings):
    return sample_views(pd.DataFrame({"width": [width] * images, "height": height}), schema.Scg(**settings), seed)


def render_with_full_dct(image, view):
    spectrum = dctn(image, axes=(1, 2), norm="ortho")
    radius = np.maximum(*np.indices(image.shape[1:]))
    mask = np.where(radius <= view["band"], 1 - 0.95 * radius / view["band"], 0)
    spectrum *= 1 + view[GAIN_COLUMNS].to_numpy()[:, None, None] * mask
    if notch := int(view["notch"]):
        spectrum[:, notch, notch] = 0
    reference = np.broadcast_to(view[CAST_COLUMNS].to_numpy()[:, None, None], image.shape)
    spectrum += dctn(reference, axes=(1, 2), norm="ortho")
    return idctn(spectrum, axes=(1, 2), norm="ortho").clip(0, 255)


@pytest.mark.parametrize("variant", ["blend", "gain"])
@pytest.mark.parametrize("seed", range(5))
def test_truncated_products_equal_the_full_dct(variant, seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(12, 90, 2)
    views = make_views(*random.integers(100, 2000, 2), seed=seed, variant=variant)
    image = random.integers(0, 256, (3, height, width)) * np.linspace(0.1, 0.8, width)
    rendered = render_views(torch.tensor(image).expand(len(views), -1, -1, -1), Styles.from_views(views))
    for result, (_, view) in zip(rendered, views.iterrows(), strict=True):
        np.testing.assert_allclose(result, render_with_full_dct(image, view), atol=5e-3)
    np.testing.assert_allclose(rendered[0], image, atol=1e-4)
    assert (rendered[1:] - rendered[0]).abs().mean() > 5


@pytest.mark.parametrize("variant", ["blend", "gain"])
def test_a_view_looks_the_same_at_any_size(variant):
    torch.manual_seed(0)
    large = F.interpolate(60 + 60 * torch.rand(1, 3, 4, 4), (128, 192), mode="bilinear").expand(9, -1, -1, -1)
    styles = Styles.from_views(make_views(1920, 1080, variant=variant, strength=0.3))
    torch.testing.assert_close(
        render_views(F.avg_pool2d(large, 4), styles), F.avg_pool2d(render_views(large, styles), 4), atol=1, rtol=0
    )


def test_rendering_accepts_tiny_images_and_does_not_modify_its_input():
    image = torch.full((9, 3, 2, 3), 50.0)
    assert render_views(image, Styles.from_views(make_views(3, 2))).shape == image.shape
    assert (image == 50).all()


def test_the_table_of_views():
    views = make_views(1920, 1080, images=3, views=2)
    assert views[["image", "view"]].to_numpy().tolist() == [[image, view] for image in range(3) for view in range(3)]
    assert set(views["band"]) == {5}
    assert set(make_views(100, 100)["band"]) == {1}
    assert views.equals(make_views(1920, 1080, images=3, views=2))
    assert not views.equals(make_views(1920, 1080, images=3, views=2, seed=1))
    disabled = make_views(64, 64, images=3, enabled=False)
    assert len(disabled) == 3
    assert not disabled[[*CAST_COLUMNS, *GAIN_COLUMNS, "notch"]].any(axis=None)
