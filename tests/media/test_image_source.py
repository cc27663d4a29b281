import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from halocline.errors import FileError
from halocline.media.image_source import open_image_source, read_pages
from halocline.media.images import count_pages, load_image

LEVELS = [40, 120, 200]


def save_pages(path, **options):
    first, *others = (Image.new("RGB", (16, 8), (level,) * 3) for level in LEVELS)
    first.save(path, save_all=True, append_images=others, **options)
    return path


def get_levels(frames):
    return [int(frame.image.load(frame.image.size)[0, 0, 0]) for frame in frames]


@pytest.mark.parametrize("suffix", ["tif", "webp", "gif", "png", "avif"])
def test_every_page_is_read(tmp_path, suffix):
    path = save_pages(tmp_path / f"a.{suffix}", duration=[100, 300, 100])
    frames = list(read_pages(path))
    assert count_pages(path) == 3
    assert [frame.number for frame in frames] == [0, 1, 2]
    assert get_levels(frames) == pytest.approx(LEVELS, abs=2)
    assert [frame.seconds for frame in frames] == ([None] * 3 if suffix == "tif" else pytest.approx([0, 0.1, 0.4]))
    assert load_image(path, page=2)[0, 0, 0] == pytest.approx(LEVELS[2], abs=2)
    with pytest.raises(FileError, match=rf"a\.{suffix}"):
        load_image(path, page=3)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "gif", "png", "avif", "bmp"])
def test_an_ordinary_image_is_one_page_without_a_time(tmp_path, suffix):
    Image.new("RGB", (16, 8)).save(tmp_path / f"a.{suffix}", duration=100)
    assert [frame[:2] for frame in read_pages(tmp_path / f"a.{suffix}")] == [(0, None)]


def test_mpo_previews_are_not_pages(tmp_path):
    assert get_levels(read_pages(save_pages(tmp_path / "a.jpg", format="MPO"))) == LEVELS[:1]


def test_the_default_image_of_an_apng_is_not_a_frame(tmp_path):
    assert get_levels(read_pages(save_pages(tmp_path / "a.png", default_image=True))) == LEVELS[1:]


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 1), ("uint16", 256)])
def test_tiff_thumbnails_and_masks_are_not_pages(tmp_path, dtype, scale):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for level, size in [(120, 16), (200, 24)]:
            writer.write(np.zeros((4, 4), dtype), subfiletype=1)
            writer.write(np.full((size, size), level * scale, dtype))
            writer.write(np.ones((size, size), bool), subfiletype=4, photometric="mask")
    frames = list(read_pages(tmp_path / "a.tif"))
    assert get_levels(frames) == [120, 200]
    assert [frame.image.size for frame in frames] == [(16, 16), (24, 24)]


@pytest.mark.parametrize("offset", [-1, 0, 20])
def test_a_truncated_tiff_raises_after_its_readable_pages(tmp_path, offset):
    path = save_pages(tmp_path / "a.tif")
    with tifffile.TiffFile(path) as tiff:
        last_directory = tiff.pages[2].offset
    path.write_bytes(path.read_bytes()[: last_directory + offset])
    frames = []
    with pytest.raises(FileError, match=r"a\.tif: cannot read"):
        frames.extend(read_pages(path))
    assert get_levels(frames) == LEVELS[:2]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_pil_image_is_oriented_like_its_file(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)).save(path, exif=exif)
    with Image.open(path) as file:
        image = open_image_source(file)
    assert image.size == (8, 16)
    np.testing.assert_array_equal(image.load((8, 16)), load_image(path))


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 1), ("uint16", 16)])
@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "truncate": True, "byteorder": ">"}, {"truncate": True}, {"volumetric": True, "tile": (16, 16)}],
)
def test_a_tiff_stack_with_one_directory_has_every_page(tmp_path, options, dtype, scale):
    stack = np.stack([np.full((8, 16), level * scale, dtype) for level in LEVELS])
    stack[:, 4:, :8] = 255 * scale
    stack[:, 4:, 8:] = scale
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack", **options)
    assert get_levels(read_pages(tmp_path / "a.tif")) == LEVELS
