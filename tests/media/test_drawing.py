import numpy as np
import pytest
from PIL import Image

from halocline.media import drawing
from halocline.media.drawing import draw_boxes, draw_caption, get_class_colour


def test_outlines_follow_the_box_edges():
    image = Image.new("RGB", (40, 30))
    draw_boxes(image, [[5, 10, 24, 19]], ["red"], line_width=2)
    expected = np.zeros((30, 40, 3), np.uint8)
    expected[10:20, 5:25, 0] = 255
    expected[12:18, 7:23] = 0
    np.testing.assert_array_equal(image, expected)


def test_no_boxes_draw_nothing():
    image = Image.new("RGB", (40, 30))
    draw_boxes(image, [], [], [])
    assert image.getbbox() is None


def test_a_caption_is_drawn_above_its_box_only():
    image = Image.new("RGB", (200, 100))
    draw_boxes(image, [[10, 50, 40, 90], [110, 50, 140, 90]], ["red", "red"], ["cod", None])
    above = np.asarray(image)[:50]
    assert above[:, :100].any()
    assert not above[:, 100:].any()


@pytest.mark.parametrize("position", [(-20, -20), (199, 0), (500, 500)])
def test_a_caption_stays_inside_the_image(position):
    def count_text_pixels(position):
        image = Image.new("RGB", (200, 100), "white")
        draw_caption(image, "Gadus mørhua", position)
        return (np.asarray(image) < 128).sum()

    assert count_text_pixels(position) == count_text_pixels((50, 50)) > 0


def test_a_caption_is_drawn_without_matplotlib_or_system_fonts(monkeypatch, tmp_path):
    monkeypatch.setattr(drawing, "find_spec", lambda name: None)
    monkeypatch.setattr(drawing, "load_font", drawing.load_font.__wrapped__)
    for name in ("XDG_DATA_HOME", "XDG_DATA_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    image = Image.new("RGB", (200, 100), "white")
    draw_caption(image, "Gadus mørhua", (50, 50))
    assert (np.asarray(image) < 128).any()


def test_class_colours_are_distinct():
    assert len({get_class_colour(label) for label in range(100)}) == 100
