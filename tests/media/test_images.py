import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from halocline.errors import HaloclineError
from halocline.media.images import IMAGE_SUFFIXES, check_image, load_image, read_image_info, read_orientation
from halocline.media.orientation import orient_boxes

# How a camera stores an upright image under each EXIF orientation.
STORAGE_TRANSFORMS = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSFORMS)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    upright = np.zeros((64, 128, 3), np.uint8)
    upright[:32, :32] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(STORAGE_TRANSFORMS[orientation](upright)).save(path, exif=exif, lossless=True)

    assert check_image(path) == (128, 64)
    np.testing.assert_allclose(load_image(path), upright, atol=8)
    small = load_image(path, (16, 12))
    assert small.shape == (12, 16, 3)
    assert small[:4, :3].min() > 200 and small[8:].max() < 50 and small[:, 6:].max() < 50


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 90, "png", (90, 90, 90)),
        ("LA", (90, 10), "png", (90, 90, 90)),
        ("1", 1, "png", (255, 255, 255)),
        ("RGBA", (10, 20, 30, 128), "png", (10, 20, 30)),
        ("P", (10, 20, 30), "png", (10, 20, 30)),
        ("CMYK", (255, 0, 0, 0), "jpg", (0, 255, 255)),
        ("I;16", 0x8000, "png", (128, 128, 128)),
        ("I;16B", 0x4000, "tif", (64, 64, 64)),
    ],
)
@pytest.mark.parametrize("size", [None, (4, 3)])
def test_every_mode_becomes_writable_rgb(tmp_path, mode, colour, suffix, expected, size):
    Image.new(mode, (16, 8), colour).save(tmp_path / f"a.{suffix}")
    pixels = load_image(tmp_path / f"a.{suffix}", size)
    assert pixels.dtype == np.uint8 and pixels.flags.writeable
    assert pixels.shape == ((3, 4, 3) if size else (8, 16, 3))
    assert (pixels == expected).all()


def test_reduced_jpeg_decoding_does_not_shift_the_image(tmp_path):
    ramp = np.tile(np.linspace(0, 255, 81).astype(np.uint8), (81, 1))
    Image.fromarray(ramp).save(tmp_path / "a.jpg", quality=100)
    centres = (np.arange(10) + 0.5) * 25.5
    np.testing.assert_allclose(load_image(tmp_path / "a.jpg", (10, 10))[5, 1:-1, 0], centres[1:-1], atol=4)


def test_downscaling_is_antialiased(tmp_path):
    Image.fromarray(np.tile(np.uint8([0, 0, 255]), (30, 30))).save(tmp_path / "a.png")
    np.testing.assert_allclose(load_image(tmp_path / "a.png", (10, 10)), 85, atol=8)


@pytest.mark.parametrize("read", [load_image, check_image])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("retained_fraction", [0, 0.7, None])
def test_an_empty_truncated_or_missing_file_is_named(tmp_path, read, suffix, retained_fraction):
    path = tmp_path / f"broken.{suffix}"
    if retained_fraction is not None:
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path)
        path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(HaloclineError, match=rf"broken\.{suffix}: cannot read"):
        read(path)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSFORMS)
def test_boxes_follow_the_pixels_under_xmp_orientation(tmp_path, orientation, suffix):
    stored = np.zeros((32, 64), np.uint8)
    stored[8:16, 16:40] = 255
    xmp = f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode()
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(stored).save(path, xmp=xmp, tiffinfo={ExifTags.Base.XMLPacket: xmp})

    assert read_image_info(path).orientation == read_orientation(path) == (orientation, "xmp")
    expected = Image.fromarray(load_image(path)[..., 0] > 128).getbbox()
    assert orient_boxes([16, 8, 40, 16], orientation, (64, 32)).tolist() == [list(expected)]


def test_exif_orientation_overrides_xmp(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 1
    Image.new("RGB", (6, 4)).save(tmp_path / "a.jpg", exif=exif, xmp=b"<tiff:Orientation>6</tiff:Orientation>")
    assert read_image_info(tmp_path / "a.jpg") == ((6, 4), (1, "exif"))


def pack_exif(*entries):
    """An EXIF block with one directory of (tag, type, count, value) entries."""
    directory = b"".join(struct.pack(">HHLL", *entry) for entry in entries)
    return b"Exif\0\0MM\0*" + struct.pack(">LH", 8, len(entries)) + directory + bytes(4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dpi", [(0, 0), (72, 72)])
@pytest.mark.parametrize(
    ("exif", "expected_size"),
    [
        (b"Exif\0\0not a TIFF header", (6, 4)),
        (b"Exif\0\0MM\0*\0", (6, 4)),
        (pack_exif((274, 5, 1, 26)) + bytes(4), (6, 4)),  # the orientation is half of a fraction
        (pack_exif((274, 3, 1, 99 << 16)), (6, 4)),
        (pack_exif((274, 3, 1, 6 << 16), (282, 2, 1, 0), (296, 3, 1, 2 << 16)), (4, 6)),  # empty XResolution
        (pack_exif((274, 3, 1, 6 << 16), (282, 5, 1, 9999), (296, 3, 1, 2 << 16)), (4, 6)),  # offset past the end
    ],
)
def test_malformed_exif_does_not_prevent_decoding(tmp_path, suffix, dpi, exif, expected_size):
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (6, 4), (200, 100, 50)).save(path, exif=exif, dpi=dpi)
    assert check_image(path) == expected_size
    np.testing.assert_allclose(load_image(path)[0, 0], (200, 100, 50), atol=4)


@pytest.mark.parametrize("suffix", [".avif", ".jfif", ".jpe", ".mpo", ".gif", ".jp2", ".ppm"])
def test_other_image_types_are_listed_and_decoded(tmp_path, suffix):
    Image.new("RGB", (16, 8), (200, 100, 50)).save(tmp_path / f"a{suffix}")
    assert suffix in IMAGE_SUFFIXES
    np.testing.assert_allclose(load_image(tmp_path / f"a{suffix}"), np.full((8, 16, 3), (200, 100, 50)), atol=4)


def test_heic_is_rotated_exactly_once():
    """The file stores a 64×128 image, with both a rotation property and EXIF orientation 6, as phones write them."""
    expected = np.zeros((64, 128, 3), np.uint8)
    expected[:32, :32] = 255
    np.testing.assert_allclose(load_image(Path(__file__).parent / "files" / "rotated.heic"), expected, atol=8)


def test_a_raw_file_is_refused_instead_of_decoding_its_preview(tmp_path):
    tifffile.imwrite(tmp_path / "a.DNG", np.zeros((4, 6, 3), np.uint8))
    with pytest.raises(HaloclineError, match=r"a\.DNG: .*\.dng files are not supported.*Convert"):
        check_image(tmp_path / "a.DNG")
