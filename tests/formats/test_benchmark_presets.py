"""Every benchmark's preset, on a miniature of the layout in which its data is distributed."""

import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from benchmarks.scratch import ROOT
from halocline.config.presets import PRESET_DIRECTORY, load_preset_params
from halocline.data.dataset import DataSet
from halocline.data.reading import ROLES, read_tables
from halocline.pipeline import stage
from halocline.structures.tables import read_images
from tests.helpers.benchmark_layouts import MINIATURES, WATERCOLOR, cityscapes
from tests.helpers.components import ADAPTATION_BASELINES
from tests.helpers.datasets import read_set, run_ingest, write
from tests.helpers.pipeline import STAGES

pytestmark = pytest.mark.integration

# Images in train, adapt and test, the classes scored, and what ingest says of the first count.
EXPECTED = {
    "s-uodac2020": (6, 0, 1, 4, "type6 has 6 images, but the benchmark has 4,745"),
    "diverse-weather": (2, 0, 4, 7, "daytime_clear/train has 2 images, but the benchmark has 19,395"),
    "cityscapes-foggy": (2, 2, 1, 3, "foggy_val has 1 images, but the benchmark has 500"),
    "sim10k-cityscapes": (2, 2, 1, 1, "trainval10k has 2 images, but the benchmark has 10,000"),
    "voc-clipart": (4, 2, 2, 20, "train+test has 2 images, but the benchmark has 1,000"),
    "voc-watercolor": (4, 2, 2, len(WATERCOLOR), "VOC2012/trainval has 4 images, but the benchmark has 16,551"),
}


def build_small_preset(name):
    """The preset with small images, few regions and two steps of everything.

    resnet18.tv_in1k stands in for resnet101.tv_in1k, which cannot be downloaded where the tests run. To save
    time, it also stands in for VGG-16 in sim10k-cityscapes, whose detector is that of cityscapes-foggy.
    """
    values = load_preset_params(name).model_dump()
    backbone = values["detector"]["backbone"]
    if backbone == "resnet101.tv_in1k" or name == "sim10k-cityscapes":
        values["detector"]["backbone"] = "resnet18.tv_in1k"
    return shrink_params(values)


def shrink_params(values):
    values["detector"] |= {"long_side": 64, "short_side": 48, "rois": 8, "proposals": 8}
    values["train"] |= {"steps": 2, "batch_size": min(2, values["train"]["batch_size"]), "precision": "fp32"}
    values["style_stats"]["image_size"], values["base_domains"]["count"] = 32, 2
    values["stylize"]["images_per_domain"] = 5
    values["decoder"]["steps"] = values["domain_classifier"]["steps"] = 2
    return values


def run_stages(values, last):
    shutil.copy(ROOT / "dvc.yaml", "dvc.yaml")
    shutil.copytree(ROOT / "stages", "stages", dirs_exist_ok=True)  # their imports select the parameters
    YAML().dump(values, Path("params.yaml"))
    for name in list(STAGES)[: list(STAGES).index(last) + 1]:
        stage.run(name, importlib.import_module(f"stages.{name}").main)


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path / "models", ignore_errors=True)  # VGG-16 is half a gigabyte a copy


def test_every_benchmark_has_a_miniature():
    presets = [
        path.stem for path in PRESET_DIRECTORY.glob("*.yaml") if load_preset_params(path.stem).data.expected_images
    ]
    assert sorted(presets) == sorted(MINIATURES) == sorted(EXPECTED)


@pytest.mark.parametrize("name", MINIATURES)
def test_a_preset_trains_and_evaluates(in_project, capsys, name):
    values = build_small_preset(name)
    MINIATURES[name](Path(values["data"]["root"]), Path(values["data"]["target_root"]))
    run_stages(values, "evaluate")

    *counts, classes, warning = EXPECTED[name]
    assert [len(read_images(stage.TABLES / role)) for role in ("train", "adapt", "test")] == counts
    assert warning in capsys.readouterr().out
    summary = json.loads(Path("metrics/summary.json").read_bytes())
    assert list(summary["domains"]) == values["data"]["test"]
    for scores in summary["domains"].values():
        assert len(scores["classes"]) == classes and scores["map50"] == scores["map50_voc07"]


@pytest.mark.parametrize("name", ["cityscapes-foggy", "sim10k-cityscapes", "voc-clipart", "voc-watercolor"])
def test_target_labels_change_neither_the_train_nor_the_adapt_tables(tmp_path, name):
    root, target, data = tmp_path / "source", tmp_path / "target", load_preset_params(name).data
    MINIATURES[name](root, target)

    def tables():
        domains = {role: getattr(data, role) for role in ROLES}
        splits = read_tables(DataSet(root, target_root=target), domains, data.classes).splits
        assert splits["adapt"].boxes.empty and len(splits["adapt"].images)
        seen = [table.to_csv() for role in ("train", "adapt") for table in (splits[role].images, splits[role].boxes)]
        return seen, len(splits["test"].boxes)

    before, boxes = tables()
    assert boxes
    labels = [*target.rglob("*.xml"), *target.rglob("*instanceIds.png"), *root.glob("gtFine/val/*/*instanceIds.png")]
    for path in labels:
        if path.suffix == ".xml":
            write(path, "<annotation/>")
        else:
            Image.fromarray(np.zeros((48, 64), np.uint16)).save(path)
    assert tables() == (before, 0)
    for path in labels:
        path.unlink()
    assert tables() == (before, 0)


def test_target_labels_leave_the_trained_weights_byte_for_byte_the_same(in_project):
    """With MEAA, the teacher and the adaptation baselines at once, which all see the target's images."""
    values = build_small_preset("voc-watercolor") | {"extras": ["teacher", *ADAPTATION_BASELINES]}
    target = Path(values["data"]["target_root"])
    MINIATURES["voc-watercolor"](Path(values["data"]["root"]), target)

    def outcome():
        run_stages(values, "train")
        return stage.WEIGHTS.read_bytes(), (stage.TABLES / "test/boxes.parquet").read_bytes()

    outcomes, labels = [outcome()], list(target.rglob("*.xml"))
    for path in labels:
        path.write_text(re.sub(r"<name>\w+", "<name>cow", path.read_text()))
    outcomes.append(outcome())
    for path in labels:
        path.unlink()
    outcomes.append(outcome())
    assert [len(set(versions)) for versions in zip(*outcomes, strict=True)] == [1, 3]


def test_cityscapes_boxes_are_tight_around_each_visible_instance(tmp_path):
    cityscapes(root := tmp_path / "set", foggy=root)
    boxes = [("bicycle", 50, 40, 64, 48), ("person", 20, 5, 28, 40), ("car", 4, 10, 40, 30)]
    out = run_ingest(root, train=["cityscapes_train"], val=["foggy_val_0.01"], test=["foggy_val"])
    assert list(read_set(out).values()) == [boxes, boxes]
    assert read_set(out, "val") == {"lindau_000000_000019_leftImg8bit_foggy_beta_0.01": boxes}
    assert read_set(out, "test") == {"lindau_000000_000019_leftImg8bit_foggy_beta_0.02": boxes}


def test_the_right_number_of_images_draws_no_warning(tmp_path):
    cityscapes(tmp_path)
    expected = [["cityscapes_train+cityscapes_val", 3], ["cityscapes_val", 1], ["foggy_val", 500]]
    domains = {"train": ["cityscapes_train"], "test": ["cityscapes_val"]}
    assert read_tables(DataSet(tmp_path), domains, expected=expected).problems == []
