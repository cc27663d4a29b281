"""Other projects' readers find the written images and boxes. Datumaro and label-studio-sdk are optional."""

import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from PIL import Image
from pycocotools.coco import COCO

from halocline.formats.writers.dataset import write_dataset
from tests.helpers.random_datasets import generate_subsets, get_boxes_by_size

pytestmark = pytest.mark.parametrize("seed", range(4))


def read_size(file):
    with Image.open(file) as image:
        return image.size


def assert_equal_boxes(actual, subsets, tolerance, voc_offset=0):
    """`actual` has a list of (class, x, y, width, height) for the size of each labelled image."""
    expected = {size: boxes for size, boxes in get_boxes_by_size(subsets).items() if boxes is not None}
    assert actual.keys() == expected.keys()
    for size, boxes in expected.items():
        for (name, x, y, width, height), box in zip(actual[size], boxes, strict=True):
            assert name == box.name
            assert (x - voc_offset, y - voc_offset, x + width, y + height) == pytest.approx(box.edges, abs=tolerance)


def test_pycocotools_reads_coco(tmp_path, seed):
    subsets = generate_subsets(tmp_path / "source", seed)
    summary = write_dataset(subsets, "coco", output_directory := tmp_path / "out")
    actual = {}
    for subset in summary.subsets:
        coco = COCO(output_directory / "annotations" / f"instances_{subset.name}.json")
        for image_id, image in coco.imgs.items():
            size = read_size(output_directory / "images" / subset.name / image["file_name"])
            assert size == (image["width"], image["height"])
            actual[size] = [
                (coco.cats[each["category_id"]]["name"], *each["bbox"]) for each in coco.imgToAnns[image_id]
            ]
            crowd_count = sum(box.crowd for box in get_boxes_by_size(subsets)[size])
            assert len(coco.getAnnIds([image_id], iscrowd=True)) == crowd_count
    assert_equal_boxes(actual, subsets, 0.00501)


@pytest.mark.parametrize(
    ("format_name", "importer", "tolerance"),
    [
        ("coco", "coco_instances", 0.011),
        ("cvat", "cvat", 0.011),
        ("voc", "voc_detection", 0.5),
        ("yolo", "yolo", 0.011),
    ],
)
def test_datumaro_reads_the_data_set(tmp_path, seed, format_name, importer, tolerance):
    datumaro = pytest.importorskip("datumaro")
    subsets = generate_subsets(tmp_path / "source", seed)
    if format_name == "yolo":  # Ultralytics' layout has exactly these subsets
        images = [image for images in subsets.values() for image in images if image.boxes is not None]
        subsets = {"train": images[::2], "val": images[1::2]}
    write_dataset(subsets, format_name, tmp_path / "out", roles={"train": "train", "val": "val"})

    dataset = datumaro.Dataset.import_from(str(tmp_path / "out"), importer)
    labels = dataset.categories()[datumaro.AnnotationType.label]
    actual = {
        read_size(item.media.path): [
            (labels[each.label].name, *each.get_bbox()) for each in sorted(item.annotations, key=lambda each: each.id)
        ]
        for item in dataset
    }
    assert_equal_boxes(actual, subsets, tolerance, voc_offset=format_name == "voc")


def test_label_studio_sdk_validates_and_converts_the_tasks(tmp_path, seed):
    interface_module = pytest.importorskip("label_studio_sdk.label_interface")
    converter_module = pytest.importorskip("label_studio_sdk.converter")
    subsets = generate_subsets(tmp_path / "source", seed)
    summary = write_dataset(subsets, "label-studio", output_directory := tmp_path / "out")

    configuration = (output_directory / "labeling_config.xml").read_text(encoding="utf-8")
    interface = interface_module.LabelInterface(configuration)
    interface.validate()
    actual = {}
    for subset in summary.subsets:
        task_file = output_directory / f"{subset.name}.json"
        tasks = json.loads(task_file.read_bytes())
        for task in tasks:
            assert interface.validate_annotation(task["annotations"][0])
            assert all(map(interface.validate_region, task["annotations"][0]["result"]))
            # With a file in place of the URL, the converter needs no server.
            task["data"]["image"] = str(output_directory / parse_qs(urlsplit(task["data"]["image"]).query)["d"][0])
            assert Path(task["data"]["image"]).is_file()
        task_file.write_text(json.dumps(tasks))
        converter = converter_module.Converter(configuration, str(tmp_path), download_resources=False)
        converter.convert_to_coco(str(task_file), str(tmp_path / subset.name), is_dir=False)
        coco = COCO(tmp_path / subset.name / "result.json")
        for image_id, image in coco.imgs.items():
            size = image["width"], image["height"]
            actual[size] = [
                (coco.cats[each["category_id"]]["name"], *each["bbox"]) for each in coco.imgToAnns[image_id]
            ]
    assert_equal_boxes(actual, subsets, 0.0001)
