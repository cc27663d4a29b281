import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from halocline.media.bit_depth import reduce_bit_depth
from halocline.media.image_source import open_image_source, read_pages
from halocline.media.images import load_image

OBJECT = np.s_[10:14, 20:24]  # 0.07% of the image, which a percentile would discard
BACKGROUND = np.s_[50:60, 50:60]


def make_samples(background, foreground, dtype):
    samples = np.full((120, 200, *np.shape(background)), background, dtype)
    samples[OBJECT] = foreground
    return samples


def assert_levels(pixels, background, foreground):
    assert (pixels[BACKGROUND] == background).all()
    assert (pixels[OBJECT] == foreground).all()


@pytest.mark.parametrize(
    ("dtype", "samples", "expected"),
    [
        ("uint16", (20, 220), (20, 220)),
        ("uint16", (80, 880), (20, 220)),
        ("uint16", (320, 3520), (20, 220)),
        ("uint16", (1280, 14080), (20, 220)),
        ("uint16", (5120, 56320), (20, 220)),
        ("uint16", (0, 3520), (0, 220)),
        ("uint16", (29300, 29450), (0, 255)),  # centikelvin
        ("uint16", (7400, 7000), (255, 0)),
        ("int16", (-200, 3000), (0, 255)),
        ("uint32", (3_000_000_000, 3_000_000_050), (0, 255)),
        ("float32", (0.2, 0.8), (51, 204)),
        ("float16", (20, 220), (20, 220)),
        ("float32", (283.1, 303.4), (0, 255)),
        ("float64", (-1.5, 24.0), (0, 255)),
        ("float32", (0.001, 0.004), (0, 255)),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_tiff_samples_get_usable_contrast(tmp_path, dtype, samples, expected, channels):
    background, foreground = samples
    stored = make_samples([background] * channels, foreground, dtype).squeeze()
    tifffile.imwrite(
        tmp_path / "a.tif", stored, photometric="rgb" if channels == 3 else "minisblack", compression="lzw"
    )
    assert_levels(load_image(tmp_path / "a.tif"), *expected)


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [
        ("ppm", lambda samples: b"P6 200 120 65535\n" + samples.astype(">u2").tobytes()),
        ("jp2", imagecodecs.jpeg2k_encode),
        ("apng", lambda samples: imagecodecs.apng_encode(np.stack([samples, samples]))),
    ],
)
def test_12_bit_samples_in_other_16_bit_rgb_files(tmp_path, suffix, encode):
    (tmp_path / f"a.{suffix}").write_bytes(encode(make_samples([320] * 3, 3520, "uint16")))
    for frame in read_pages(tmp_path / f"a.{suffix}"):
        assert_levels(frame.image.load(frame.image.size), 20, 220)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_12_bit_samples_in_a_16_bit_png(tmp_path, channels):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(make_samples([320] * channels, 3520, "uint16").squeeze()))
    assert_levels(load_image(tmp_path / "a.png"), 20, 220)


@pytest.mark.parametrize("planar", [False, True])
def test_a_multispectral_tiff_keeps_the_colours_of_its_first_three_bands(tmp_path, planar):
    samples = make_samples(np.array([20, 90, 140, 999, 999]) / 255, np.array([220, 200, 180, 0, 0]) / 255, "float32")
    stored = samples.transpose(2, 0, 1) if planar else samples
    layout = "separate" if planar else "contig"
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=layout)
    assert_levels(load_image(tmp_path / "a.tif"), (20, 90, 140), (220, 200, 180))


def test_defective_pixels_do_not_set_the_range():
    samples = make_samples(7000, 7400, "uint16")
    samples[100, 100] = 60000
    samples[:, 150] = 3
    assert_levels(reduce_bit_depth(samples), 0, 255)


@pytest.mark.parametrize(
    ("dtype", "fill"), [("uint16", 0), ("float32", 0), ("float32", np.nan), ("float32", -9999), ("float32", -3.4e38)]
)
def test_a_border_of_missing_data_is_black_and_does_not_set_the_range(dtype, fill):
    samples = make_samples(7000, 7400, dtype)
    samples[:, 150:] = fill
    pixels = reduce_bit_depth(samples)
    assert_levels(pixels, 32, 255)
    assert not pixels[:, 150:].any()


def test_the_gdal_nodata_tag_is_read(tmp_path):
    samples = make_samples(10, 30, "float32")
    samples[:, 150:] = -999
    tifffile.imwrite(tmp_path / "a.tif", samples, extratags=[(42113, "s", 0, "-999", True)])
    assert_levels(load_image(tmp_path / "a.tif"), 32, 255)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (4, 4)])
@pytest.mark.parametrize(("value", "expected"), [(np.nan, 0), (0, 0), (-3, 0), (1, 255), (1e9, 255)])
def test_a_constant_image_is_constant(shape, value, expected):
    assert (reduce_bit_depth(np.full(shape, value, "float32")) == expected).all()


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_training_and_prediction_decode_alike(tmp_path, dtype):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.random.default_rng(0).normal(7000, 30, (40, 60)).astype(dtype))
    expected = load_image(path, (30, 20))
    assert expected.std() > 15
    np.testing.assert_array_equal(open_image_source(path).load((30, 20)), expected)
    with Image.open(path) as image:
        np.testing.assert_array_equal(open_image_source(image).load((30, 20)), expected)
