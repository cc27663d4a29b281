"""Any set of boxes survives each writer and its reader, to within the format's precision."""

from collections import defaultdict

import pytest

from halocline.formats.writers.dataset import list_writable_formats, write_dataset
from tests.helpers.random_datasets import generate_subsets, get_boxes_by_size, read_boxes_by_size

pytestmark = pytest.mark.integration

TOLERANCES = {  # pixels
    **dict.fromkeys(["coco", "csv", "cvat", "viame"], 0.00501),
    **dict.fromkeys(["label-studio", "yolo"], 0.0001),
    "voc": 0.5,
}
KEEPS_CROWD = {"coco", "csv", "cvat"}
KEEPS_DIFFICULT = {"coco", "csv", "cvat", "voc"}
KEEPS_TRACKS = {"coco", "csv", "cvat", "viame", "voc"}


def test_the_writable_formats_are_the_documented_ones():
    assert list_writable_formats() == sorted(TOLERANCES)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("format_name", TOLERANCES)
def test_boxes_survive_writing_and_reading(tmp_path, format_name, seed):
    subsets = generate_subsets(tmp_path / "source", f"{format_name}{seed}")
    summary = write_dataset(subsets, format_name, tmp_path / "out")

    actual, inspection = read_boxes_by_size(tmp_path / "out")
    expected = get_boxes_by_size(subsets)
    assert actual.keys() == expected.keys()
    assert [problem for problem in inspection.problems if not problem.action.startswith("kept")] == []
    for size, boxes in expected.items():
        assert (actual[size] is None) == (boxes is None)
        for actual_box, box in zip(actual[size] or [], boxes or [], strict=True):
            assert actual_box.name == box.name
            assert actual_box.edges == pytest.approx(box.edges, abs=TOLERANCES[format_name])
            assert actual_box.crowd == (box.crowd and format_name in KEEPS_CROWD)
            is_difficult = box.difficult or (box.crowd and format_name == "voc")
            assert actual_box.difficult == (is_difficult and format_name in KEEPS_DIFFICULT)

    labelled = inspection.domain_images[inspection.domain_images["labelled"]]
    widths = [{image.size[0] for image in subset.images} for subset in summary.subsets]
    assert sorted(map(sorted, labelled.groupby("domain")["width"].agg(set))) == sorted(map(sorted, widths))
    assert len(widths) == len(subsets)

    for images in subsets.values() if format_name in KEEPS_TRACKS else ():
        ids_by_track = defaultdict(set)
        for size, boxes in get_boxes_by_size({"": images}).items():
            for actual_box, box in zip(actual[size] or [], boxes or [], strict=True):
                if box.track is not None:
                    ids_by_track[box.track, box.name].add(actual_box.track)
        assert all(len(ids) == 1 and min(ids) >= 0 for ids in ids_by_track.values())
        assert len(set().union(*ids_by_track.values())) == len(ids_by_track)
