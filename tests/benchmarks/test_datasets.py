"""The data set builders, on generated miniatures of Roboflow's COCO export."""

import json

import numpy as np
import pytest
from PIL import Image

from benchmarks.datasets.build import build_dataset
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.media.images import load_image


def write_export(directory, stems, class_names, size=(128, 72)):
    """Spread the images over three splits. Image `index` is the grey level 8 × index, with a box of each class."""
    for split_index, split in enumerate(("train", "valid", "test")):
        (directory / split).mkdir(parents=True)
        document = {"images": [], "annotations": [], "categories": [{"id": 0, "name": "all", "supercategory": "none"}]}
        document["categories"] += [
            {"id": category_id, "name": name, "supercategory": "all"} for category_id, name in enumerate(class_names, 1)
        ]
        for index in range(split_index, len(stems), 3):
            file_name = f"{stems[index]}_jpg.rf.{index:032x}.jpg"
            Image.new("RGB", size, (8 * index,) * 3).save(directory / split / file_name)
            document["images"].append({"id": index, "file_name": file_name, "width": size[0], "height": size[1]})
            document["annotations"] += [
                {"image_id": index, "category_id": category_id, "bbox": [16 * category_id, 9, 32, 18]}
                for category_id in range(1, len(class_names) + 1)
            ]
        (directory / split / "_annotations.coco.json").write_text(json.dumps(document))
    return directory


def read_domain(root, domain):
    """Return the image paths, and the first image's boxes as (class name, x1, y1, x2, y2)."""
    reading = read_tables(DataSet(root), {"test": [domain]})
    split = reading.splits["test"]
    records = split.boxes.query("image == 0")[["label", "x1", "y1", "x2", "y2"]].round(1).to_numpy().tolist()
    boxes = [(reading.classes[int(label)], *edges) for label, *edges in records]
    return [root / path for path in split.images["path"]], boxes


def read_source_indices(paths):
    return [round(load_image(path).mean() / 8) for path in paths]


@pytest.mark.integration
def test_waters_assigns_blocks_of_four_and_repeats_the_training_photographs_in_the_test_water(tmp_path):
    source = write_export(tmp_path / "source", [f"IMG_{2000 + index}" for index in range(10)], ["fish", "shark"])
    counts = build_dataset("waters", source, tmp_path / "waters")
    built_counts = {domain: count for domain, (count, _) in counts.items() if count}
    assert built_counts == {"type1": 4, "type7": 4, "type2": 2, "type7_adapt": 6}
    colours = {}
    for domain in ("type1", "type7", "type7_adapt"):
        paths, boxes = read_domain(tmp_path / "waters", domain)
        assert len(paths) == built_counts[domain]
        assert boxes == [("fish", 64, 36, 192, 108), ("shark", 128, 36, 256, 108)]
        colours[domain] = load_image(paths[0]).mean(axis=(0, 1))
    assert [red > blue for red, _, blue in colours.values()] == [False, True, True]


def test_traffic_splits_each_video_by_frame_number_and_merges_the_classes(tmp_path):
    night = [f"malam_04112021_mp4-{frame}" for frame in (9, 10, 100, 20)]
    day = [f"adit_mp4-{frame}" for frame in (1, 2, 3, 4, 10, 10)]  # the last is a second copy
    source = write_export(tmp_path / "source", [*night, *day, "other_mp4-1"], ["car", "big bus", "truck-xl-"])
    build_dataset("traffic", source, tmp_path / "traffic")
    expected_indices = {"night_adapt": [0, 1], "night_test": [3, 2], "day_train": [4, 5, 6, 7], "day_val": [8]}
    for domain, expected in expected_indices.items():
        paths, boxes = read_domain(tmp_path / "traffic", domain)
        assert read_source_indices(paths) == expected
        assert [box[0] for box in boxes] == ["car", "heavy_vehicle", "heavy_vehicle"]
        np.testing.assert_allclose(boxes[0][1:], [52, 52, 156, 156])


def test_reef_groups_frames_by_site(tmp_path):
    stems = ["9862_Acanthopagrus_f000002", "7117_Caranx_f000000", "9862_Acanthopagrus_f000001", "7268_F1_f000000"]
    counts = build_dataset("reef", write_export(tmp_path / "source", stems, ["Fish"]), tmp_path / "reef")
    assert (counts["site_9862"], counts["site_9870"]) == ((2, 62), (0, 95))
    assert sorted(path.name for path in (tmp_path / "reef").iterdir()) == ["site_7117", "site_9862"]
    paths, boxes = read_domain(tmp_path / "reef", "site_9862")
    assert read_source_indices(paths) == [2, 0]
    assert boxes == [("fish", 64, 36, 192, 108)]


def test_invalid_arguments_write_nothing(tmp_path):
    source = write_export(tmp_path / "source", ["IMG_1", "IMG_2", "IMG_3"], ["fish"])
    files = sorted(tmp_path.rglob("*"))
    for source_directory, output_directory, message in [
        (source, tmp_path, "exists"),
        (source, source / "reef", "inside the download"),
        (source, tmp_path / "reef", "No file name .* belongs to reef"),
        (tmp_path, tmp_path.with_name("reef"), "Pass the unpacked download"),
    ]:
        with pytest.raises(HaloclineError, match=message):
            build_dataset("reef", source_directory, output_directory)
    assert sorted(tmp_path.rglob("*")) == files
