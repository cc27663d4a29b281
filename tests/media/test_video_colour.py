import av
import numpy as np
import pytest
from PIL import Image

from halocline.errors import HaloclineError
from halocline.media.video import read_frames

RGB = np.array([200, 60, 110])
LIMITED_RANGE = 1
FULL_RANGE = 2


def encode_ycbcr(red_weight, blue_weight):
    red, green, blue = RGB / 255
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    return luma, (blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)


def encode_ycgco():
    red, green, blue = RGB / 255
    return green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4, (red - blue) / 2


def encode_constant_luminance():
    linear = ((RGB / 255 + 0.099) / 1.099) ** (1 / 0.45)
    luma = 1.099 * (linear @ [0.2627, 0.6780, 0.0593]) ** 0.45 - 0.099
    red_difference, _, blue_difference = RGB / 255 - luma
    assert blue_difference < 0 < red_difference
    return luma, blue_difference / 1.9404, red_difference / 0.9936


BT601 = encode_ycbcr(0.299, 0.114)
BT709 = encode_ycbcr(0.2126, 0.0722)
BT2020 = encode_ycbcr(0.2627, 0.0593)


def decode_frame(directory, frame, size=None, **tags):
    """Store `frame` losslessly with these codec attributes, and return the pixels that are read back."""
    with av.open(str(directory / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=frame.width, height=frame.height)
        stream.codec_context.pix_fmt = frame.format.name
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    (decoded,) = read_frames(directory / "a.mkv")
    return decoded.image.load(size or decoded.image.size)


def make_frame(components, colour_range=LIMITED_RANGE, size=(32, 16), bit_depth=8):
    scale, offset = ([255] * 3, [0, 128, 128]) if colour_range == FULL_RANGE else ([219, 224, 224], [16, 128, 128])
    levels = ((np.array(components) * scale + offset) * 2 ** (bit_depth - 8)).round()
    frame = av.VideoFrame(*size, "yuv420p" if bit_depth == 8 else f"yuv420p{bit_depth}le")
    for plane, level in zip(frame.planes, levels, strict=True):
        np.frombuffer(plane, np.uint8 if bit_depth == 8 else np.uint16)[:] = level
    return frame


@pytest.mark.parametrize("bit_depth", [8, 10])
@pytest.mark.parametrize("colour_range", [LIMITED_RANGE, FULL_RANGE])
@pytest.mark.parametrize(
    ("matrix", "components"),
    [(1, BT709), (6, BT601), (8, encode_ycgco()), (9, BT2020), (10, encode_constant_luminance())],
)
def test_the_tagged_matrix_and_range_are_applied(tmp_path, matrix, components, colour_range, bit_depth):
    frame = make_frame(components, colour_range, bit_depth=bit_depth)
    pixels = decode_frame(tmp_path, frame, colorspace=matrix, color_range=colour_range)
    np.testing.assert_allclose(pixels[8, 8], RGB, atol=3)


@pytest.mark.parametrize(("size", "components"), [((720, 576), BT601), ((1280, 720), BT709), ((720, 1280), BT709)])
def test_the_matrix_of_untagged_video_follows_its_size(tmp_path, size, components):
    np.testing.assert_allclose(decode_frame(tmp_path, make_frame(components, size=size))[8, 8], RGB, atol=3)


@pytest.mark.parametrize("bit_depth", [8, 10])
@pytest.mark.parametrize("colour_range", [LIMITED_RANGE, FULL_RANGE])
@pytest.mark.parametrize(("matrix", "components"), [(1, BT709), (6, BT601), (9, BT2020)])
def test_a_shrunk_frame_has_the_same_colours(tmp_path, matrix, components, colour_range, bit_depth):
    frame = make_frame(components, colour_range, (320, 180), bit_depth)
    pixels = decode_frame(tmp_path, frame, (64, 36), colorspace=matrix, color_range=colour_range)
    np.testing.assert_allclose(pixels[8, 8], RGB, atol=1)


def test_a_frame_is_shrunk_as_pillow_shrinks_an_image(tmp_path):
    grey = Image.fromarray(np.random.default_rng(0).integers(256, size=(180, 320), dtype=np.uint8)).convert("RGB")
    pixels = decode_frame(tmp_path, av.VideoFrame.from_image(grey).reformat(format="yuv420p"), (64, 36))
    errors = pixels - np.asarray(grey.resize((64, 36), Image.Resampling.BILINEAR), float)
    assert abs(errors.mean()) < 0.3
    assert np.abs(errors[1:-1, 1:-1]).max() <= 2


def test_a_logarithmic_transfer_function_does_not_prevent_decoding(tmp_path):
    np.testing.assert_allclose(decode_frame(tmp_path, make_frame(BT709), colorspace=1, color_trc=9)[8, 8], RGB, atol=3)


def test_an_unsupported_matrix_is_named(tmp_path):
    with pytest.raises(HaloclineError, match=r"a\.mkv: .*colour matrix.* 14.*Convert it"):
        decode_frame(tmp_path, make_frame(BT709), colorspace=14)


@pytest.mark.parametrize(
    ("pixel_format", "samples", "expected"),
    [
        ("gray16le", (7000, 7400), (0, 255)),
        ("gray16le", (320, 3520), (20, 220)),
        ("gray12le", (320, 3520), (20, 220)),
        ("gray10le", (500, 520), (0, 255)),
        ("gbrp16le", (320, 3520), (20, 220)),
    ],
)
def test_deep_grey_and_rgb_video_gets_the_contrast_of_deep_images(tmp_path, pixel_format, samples, expected):
    frame = av.VideoFrame(32, 16, pixel_format)
    for plane in frame.planes:
        rows = np.frombuffer(plane, np.uint16).reshape(16, -1)
        rows[:8] = samples[0]
        rows[8:] = samples[1]
    pixels = decode_frame(tmp_path, frame)
    assert (pixels[:8] == expected[0]).all()
    assert (pixels[8:] == expected[1]).all()
