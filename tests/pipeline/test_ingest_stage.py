import pytest

from halocline.config.schema import Params
from halocline.pipeline import stage
from halocline.structures.tables import read_images
from stages.ingest import main
from tests.helpers.datasets import write_coco, write_image

FISH = ("fish", 8, 6, 24, 18)


@pytest.mark.parametrize(("unlabelled_as_empty", "image_count"), [(False, 1), (True, 2)])
def test_the_stage_follows_unlabelled_as_empty(tmp_path, monkeypatch, unlabelled_as_empty, image_count):
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path / "set", {"day": {"a": [FISH]}, "night": {"b": [FISH]}})
    write_image(tmp_path / "set/day/unlabelled.jpg")
    data = {"root": "set", "train": ["day"], "test": ["night"], "unlabelled_as_empty": unlabelled_as_empty}
    main(Params.model_validate({"data": data}))
    assert len(read_images(stage.TABLES / "train")) == image_count
