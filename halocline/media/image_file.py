"""Open an image file and decode its pages to 8-bit RGB, as they are stored.

Pillow decodes most files. tifffile and imagecodecs decode those whose samples Pillow would reject or truncate.
"""

import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, JpegImagePlugin

from halocline.config import limits
from halocline.errors import FileError, HaloclineError
from halocline.media.bit_depth import reduce_bit_depth
from halocline.media.orientation import Orientation, orient_size, parse_orientation

if TYPE_CHECKING:
    import tifffile

IMAGE_SUFFIXES = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
        *(".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"),
    }
)
# Images that must be converted first. Many raw files are TIFFs, whose first page would pass for the image.
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    {
        *(".arw", ".cr2", ".cr3", ".crw", ".dng", ".gpr", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2"),
        *(".srw", ".3fr", ".jxl", ".jxr", ".psd", ".exr", ".tga", ".pcx", ".dcm", ".fits"),
    }
)
# The format is detected from the content, since files are often misnamed. Some other formats run external programs.
_PILLOW_FORMATS = ("PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000")
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GDAL_NODATA_TAG = 42113

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow warns from 89 megapixels, which is below MAX_IMAGE_PIXELS. Malformed metadata does not affect the pixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class DecodedPage(NamedTuple):
    """The arguments of `orient_and_resize` for one page, and its metadata."""

    image: Image.Image  # RGB
    size: tuple[int, int]  # the upright (width, height) at full scale
    orientation: Orientation
    pending_orientation: int  # the value still to apply to `image`: 1 if the decoder has applied it
    region: tuple[float, float, float, float] | None = None  # `image` without the padding of a reduced JPEG
    duration_seconds: float | None = None  # of a frame of an animation


class _JpegImage(JpegImagePlugin.JpegImageFile):
    """A JPEG, or the first image of an MPO file, whose other images are previews or a second viewpoint."""

    def getexif(self) -> Image.Exif:
        """Return no tags: Pillow looks up the resolution while opening, and rejects the file if EXIF is malformed."""
        return Image.Exif()


class ImageFile:
    """An open image file whose format Pillow decodes."""

    def __init__(self, path: Path, stack: ExitStack, is_jpeg: bool = False) -> None:
        self.path = path
        self._stack = stack
        self.is_jpeg = is_jpeg
        self._first_frame = 0
        self._image: Image.Image | None = None

    def count_pages(self) -> int:
        """Count the pages or animation frames."""
        return getattr(self.open_with_pillow(), "n_frames", 1) - self._count_posters()

    def decode_page(self, index: int, min_size: tuple[int, int] | None = None) -> DecodedPage:
        """Decode page `index`. A JPEG is decoded at the smallest scale that covers the upright `min_size`."""
        image = self.open_with_pillow()
        self._seek(image, index)
        if image.format == "JPEG":
            return _decode_jpeg(image, min_size)
        _check_pixel_count(*image.size)
        samples = _decode_deep_channels(self.path, image)
        image.load()  # in a PNG, also reads the metadata that follows the pixels
        rgb = convert_to_rgb(image) if samples is None else convert_samples_to_rgb(samples)
        orientation = parse_orientation(image.info)
        is_animated = "duration" in image.info and getattr(image, "is_animated", False)
        duration_seconds = image.info["duration"] / 1000 if is_animated else None
        size = orient_size(rgb.size, orientation.value)
        return DecodedPage(rgb, size, orientation, orientation.value, duration_seconds=duration_seconds)

    def read_orientation(self, index: int = 0) -> Orientation:
        image = self.open_with_pillow()
        self._seek(image, index)
        if image.format == "PNG":
            image.load()
        return parse_orientation(image.info)

    def open_with_pillow(self) -> Image.Image:
        if self._image is None:
            image = _JpegImage(self.path) if self.is_jpeg else Image.open(self.path, formats=_PILLOW_FORMATS)
            self._image = self._stack.enter_context(image)
            self._first_frame = self._image.tell()
            _check_pixel_count(*self._image.size)
        return self._image

    def _seek(self, image: Image.Image, index: int) -> None:
        if index and index >= self.count_pages():
            raise IndexError(f"it has no page {index}")
        if image.format == "HEIF":  # the primary image, which need not be stored first, is page 0
            image.seek(self._first_frame if index == 0 else index - (index <= self._first_frame))
        else:
            image.seek(index + self._count_posters())

    def _count_posters(self) -> int:
        """Return 1 if an APNG starts with an image that is not part of its animation."""
        return int(bool(getattr(self.open_with_pillow(), "default_image", False)))


class TiffImageFile(ImageFile):
    """An open TIFF file. Thumbnails, overviews and transparency masks are not pages."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        import tifffile

        super().__init__(path, stack)
        self._tiff = stack.enter_context(tifffile.TiffFile(path, is_ome=False, is_lsm=False, is_scanimage=False))
        pages = []
        self._is_truncated = False
        try:
            for page in self._tiff.pages:
                pages.append(page.aspage())
        except (tifffile.TiffFileError, struct.error):
            self._is_truncated = True
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        # Over 4 GB, ImageJ writes one directory, and the other pages' samples after those of the first.
        self._is_contiguous_stack = len(pages) == 1 and self._tiff.series[0].is_truncated
        if self._is_contiguous_stack:
            self._pages = [(pages[0], plane) for plane in range(self._tiff.series[0].size // pages[0].size)]
        else:
            self._pages = [(page, plane) for page in pages for plane in range(page.imagedepth)]

    def count_pages(self) -> int:
        """Count the pages, including one that the last directory points to and a truncated file lacks."""
        if self._is_truncated:
            return len(self._pages) + 1
        handle = self._tiff.filehandle
        handle.seek(self._tiff.pages.next_page_offset or 0)
        return len(self._pages) + any(handle.read(self._tiff.tiff.offsetsize))

    def read_orientation(self, index: int = 0) -> Orientation:
        tags = self._pages[index][0].tags
        xmp = tags.valueof(ExifTags.Base.XMLPacket)
        metadata = {"xmp": xmp.encode() if isinstance(xmp, str) else xmp}
        return parse_orientation(metadata, tags.valueof(ExifTags.Base.Orientation))

    def decode_page(self, index: int, min_size: tuple[int, int] | None = None) -> DecodedPage:
        if index >= len(self._pages):
            raise EOFError(f"the file ends after {len(self._pages)} pages")
        page, plane = self._pages[index]
        _check_pixel_count(page.imagewidth, page.imagelength * page.imagedepth)
        orientation = self.read_orientation(index)
        if self._is_contiguous_stack or page.imagedepth > 1 or _needs_tifffile(page):
            rgb = _convert_tiff_samples(page, self._read_plane(page, plane))
            return DecodedPage(rgb, orient_size(rgb.size, orientation.value), orientation, orientation.value)
        image = self.open_with_pillow()
        image.seek(page.index)
        image.load()  # applies the orientation
        return DecodedPage(convert_to_rgb(image), image.size, orientation, 1)

    def _read_plane(self, page: "tifffile.TiffPage", plane: int) -> np.ndarray:
        """Return (planar samples, height, width, interleaved samples). The first or the last axis has length 1."""
        if not self._is_contiguous_stack:
            return page.asarray(squeeze=False, maxworkers=1)[:, plane]
        dtype = np.dtype(page.dtype).newbyteorder(self._tiff.byteorder)
        samples = np.fromfile(self.path, dtype, page.size, offset=page.dataoffsets[0] + plane * page.nbytes)
        return samples.reshape(page.shaped)[:, 0]


@contextmanager
def open_image_file(path: Path) -> Iterator[ImageFile]:
    """Open an image file. Any failure to open or decode it inside the block is raised as a `FileError`."""
    if path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES:
        cause = f"cannot read this image ({path.suffix.lower()} files are not supported)"
        raise FileError(path.parent, path.name, cause, "Convert it to JPEG, PNG or TIFF")
    try:
        with path.open("rb") as file:
            signature = file.read(4)
        with ExitStack() as stack:
            if signature in _TIFF_SIGNATURES:
                yield TiffImageFile(path, stack)
            else:
                yield ImageFile(path, stack, is_jpeg=signature.startswith(_JPEG_SIGNATURE))
    except Image.DecompressionBombError as error:
        cause = f"this image is over the limit of {limits.MAX_IMAGE_PIXELS:,} pixels"
        raise FileError(path.parent, path.name, cause, "Shrink it or cut it into tiles") from error
    except HaloclineError:
        raise
    except Exception as error:  # the decoders raise almost every built-in type on corrupt input
        if "imagecodecs" in str(error) and find_spec("imagecodecs") is None:  # the inference-only installation
            cause = "its encoding needs a package that is not installed"
            raise FileError(path.parent, path.name, cause, "Run `pip install imagecodecs`") from error
        reason = "not an image, or empty" if isinstance(error, Image.UnidentifiedImageError) else error
        cause = f"cannot read this image ({reason})"
        raise FileError(path.parent, path.name, cause, "Restore the file or remove it") from error


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert an image of any mode to 8-bit RGB. Alpha is discarded. An RGB image is returned as it is."""
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these to 0..255
        return convert_samples_to_rgb(np.asarray(image))
    if image.mode == "P":  # direct conversion warns about palettes with transparency
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_samples_to_rgb(samples: np.ndarray, nodata: float | None = None) -> Image.Image:
    """Convert (H, W) or (H, W, C) samples to 8-bit RGB, from the first three channels, or the first if C < 3."""
    if samples.ndim == 3:
        samples = samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0]
    return Image.fromarray(reduce_bit_depth(samples, nodata)).convert("RGB")


def _decode_jpeg(image: Image.Image, min_size: tuple[int, int] | None) -> DecodedPage:
    orientation = parse_orientation(image.info)
    size = orient_size(image.size, orientation.value)
    draft = image.draft(None, orient_size(min_size, orientation.value)) if min_size else None
    image.load()
    return DecodedPage(convert_to_rgb(image), size, orientation, orientation.value, draft[1] if draft else None)


def _decode_deep_channels(path: Path, image: Image.Image) -> np.ndarray | None:
    """Return the samples of a multi-channel image of over 8 bits, whose low bits Pillow discards, or else None.

    `image` is the open file, at the page to decode, and is not loaded yet.
    """
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA", "LA"):
        return None
    decoder_name, _, offset, arguments = tiles[0]
    if image.format == "PNG" and arguments.endswith(";16B"):
        import imagecodecs

        if getattr(image, "is_animated", False):
            return imagecodecs.apng_decode(path.read_bytes(), index=image.tell())
        return imagecodecs.png_decode(path.read_bytes())
    if image.format == "JPEG2000":
        import imagecodecs

        samples = imagecodecs.jpeg2k_decode(path.read_bytes())
        return None if samples.dtype == np.uint8 else samples
    if decoder_name == "ppm" and arguments[-1] > 255:  # the header's maximum value
        samples = np.fromfile(path, ">u2", image.height * image.width * 3, offset=offset)
        return samples.reshape(image.height, image.width, 3)
    return None


def _needs_tifffile(page: "tifffile.TiffPage") -> bool:
    """Tell whether a page is grey, RGB or multispectral, with samples that Pillow does not decode in full."""
    from tifffile import PHOTOMETRIC, SAMPLEFORMAT

    if page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        return False
    max_sample_count = 4 if page.photometric == PHOTOMETRIC.RGB else 1
    return page.bitspersample > 8 or page.sampleformat != SAMPLEFORMAT.UINT or page.samplesperpixel > max_sample_count


def _convert_tiff_samples(page: "tifffile.TiffPage", planes: np.ndarray) -> Image.Image:
    from tifffile import PHOTOMETRIC

    samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    nodata = page.tags.valueof(_GDAL_NODATA_TAG)
    rgb = convert_samples_to_rgb(samples, float(nodata.replace(",", ".")) if nodata else None)
    return rgb.point(lambda level: 255 - level) if page.photometric == PHOTOMETRIC.MINISWHITE else rgb


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
