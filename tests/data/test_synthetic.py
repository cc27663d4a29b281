from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from halocline.data.synthetic import scene, write
from halocline.data.synthetic.shapes import ANIMALS
from halocline.data.synthetic.water import WATERS, render_underwater
from halocline.data.synthetic.write import write_demo


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demo")
    write_demo(output_directory, seed=0, images_per_water=4, test_images=6)
    return output_directory / "VOC2007"


def read_image_set(voc, domain):
    return (voc / "ImageSets" / f"{domain}.txt").read_text().split()


def read_objects(path):
    return [
        (node.findtext("name"), [int(node.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")])
        for node in ElementTree.parse(path).iter("object")
    ]


def read_files(directory, pattern="*.*"):
    return {path.name: path.read_bytes() for path in directory.rglob(pattern)}


@pytest.mark.integration
def test_seven_image_sets_list_every_image_and_annotation_once(voc):
    sets = [read_image_set(voc, f"type{k}") for k in range(1, 8)]
    assert [len(listed) for listed in sets] == [4] * 6 + [6]
    listed = sorted(name for listed in sets for name in listed)
    assert listed == sorted(path.stem for path in voc.glob("JPEGImages/*.jpg"))
    assert listed == sorted(path.stem for path in voc.glob("Annotations/*.xml"))
    for name in listed:
        with Image.open(voc / "JPEGImages" / f"{name}.jpg") as image:
            assert (image.format, image.mode, image.size) == ("JPEG", "RGB", (384, 288))


@pytest.mark.integration
def test_all_four_animals_appear_in_varied_sizes_inside_the_frame(voc):
    animals = [animal for path in voc.glob("Annotations/*") for animal in read_objects(path)]
    counts = Counter(name for name, _ in animals)
    assert set(counts) == {"echinus", "holothurian", "scallop", "starfish"}
    assert min(counts.values()) >= 15
    assert all(1 <= x1 < x2 <= 384 and 1 <= y1 < y2 <= 288 for _, (x1, y1, x2, y2) in animals)
    sides = [max(x2 - x1, y2 - y1) + 1 for _, (x1, y1, x2, y2) in animals]
    assert 15 <= min(sides) < 28 and 70 < max(sides) <= 100


@pytest.mark.integration
def test_no_scene_is_repeated(voc):
    layouts = [str(animals) for path in voc.glob("Annotations/*") if (animals := read_objects(path))]
    assert len(set(layouts)) == len(layouts) > 20


@pytest.mark.integration
def test_each_file_depends_only_on_the_seed(voc, tmp_path):
    for seed in (0, 1):
        write_demo(tmp_path / str(seed), seed, images_per_water=1, test_images=1)
    same = read_files(tmp_path / "0", "type?_*")
    assert len(same) == 14
    assert same.items() <= read_files(voc).items()
    assert not set(read_files(tmp_path / "1", "*.jpg").values()) & set(read_files(voc).values())


def test_boxes_are_written_one_based_and_inclusive(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "draw_scene", lambda rng: (np.zeros((3, 288, 384)), [("scallop", (0, 10, 384, 30))]))
    write_demo(tmp_path, 0, images_per_water=0, test_images=1)
    assert read_objects(tmp_path / "VOC2007/Annotations/type7_0000.xml") == [("scallop", [1, 11, 384, 30])]


def test_an_empty_scene_still_has_its_annotation(tmp_path, monkeypatch):
    monkeypatch.setattr(scene, "EMPTY_PROBABILITY", 1)
    write_demo(tmp_path, 0, images_per_water=0, test_images=1)
    assert read_objects(tmp_path / "VOC2007/Annotations/type7_0000.xml") == []


@pytest.mark.parametrize("animal", ANIMALS)
def test_a_box_is_tight_around_the_rendered_animal(animal):
    rng = np.random.default_rng(0)
    for _ in range(20):
        sprite = scene.place_sprite(rng, ANIMALS[animal], (24, 92), margin=0.6)
        image = np.zeros((3, 288, 384), np.float32)
        sprite.paint(image)
        x1, y1, x2, y2 = sprite.box
        boxed = image.sum(axis=0)[y1:y2, x1:x2]
        assert boxed.sum() > 0.97 * image.sum()
        assert all(edge.any() for edge in (boxed[0], boxed[-1], boxed[:, 0], boxed[:, -1]))


def test_the_test_water_is_far_from_every_training_water_in_colour():
    floor, _ = scene.draw_scene(np.random.default_rng(0))
    means = np.array(
        [np.mean(render_underwater(np.random.default_rng(0), floor, w), axis=(0, 1)) for w in WATERS.values()]
    )
    hues = means / means.sum(axis=1, keepdims=True)
    nearest = np.sort(np.linalg.norm(hues[:, None] - hues, axis=2))[:, 1]
    assert nearest.min() > 0.02
    assert nearest.argmax() == 6


@pytest.mark.parametrize("water", WATERS)
def test_contrast_falls_with_distance_but_stays_visible(water):
    dark, light = (
        np.mean(render_underwater(np.random.default_rng(0), np.full((3, 288, 384), grey), WATERS[water]), axis=(1, 2))
        for grey in (0.1, 0.55)
    )
    contrast = light - dark
    assert 15 < contrast[:20].mean() < contrast[-20:].mean()
