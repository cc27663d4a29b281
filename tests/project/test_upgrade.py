"""`halocline upgrade`, mostly on a project that version 0.2.0 created."""

import json
import shutil
import tarfile

import pytest
from ruamel.yaml import YAML

from benchmarks.scratch import ROOT, Project
from halocline.pipeline.demo import has_user_files
from halocline.project import template
from halocline.project.import_migration import migrate_imports
from halocline.project.upgrade import upgrade_project
from tests.helpers.pipeline import STAGES
from tests.helpers.processes import write_small_weights

pytestmark = pytest.mark.integration
STORED_DIRECTORY = ROOT / "tests/stored_formats/a91eac7"
USER_STAGE = """
  # For the annual report.
  count_classes:
    cmd: python -m stages.count_classes
    params: [seed]
    deps: [data/tables, models/weights.safetensors, stages/count_classes.py, stages/_stage.py, halocline/data]
    outs: [data/class_count.txt]

plots:
"""
USER_SCRIPT = """
from pathlib import Path

from halocline.data.tables import read_classes
from halocline.params.schema import Params
from stages import _stage as stage


def main(params: Params):
    Path("data/class_count.txt").write_text(f"{len(read_classes(stage.CLASSES))} {params.seed}")


stage.run("count_classes", main)
"""


@pytest.fixture
def old_project(tmp_path):
    with tarfile.open(STORED_DIRECTORY / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path)
    project.initialise_repository()
    return project


def replace_text(path, old, new):
    assert old in path.read_text(encoding="utf-8")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def append_text(path, text):
    path.write_text(path.read_text(encoding="utf-8") + text, encoding="utf-8")
    return path.read_bytes()


def test_a_project_with_a_user_stage_upgrades_and_reproduces(old_project):
    directory = old_project.directory
    replace_text(directory / "dvc.yaml", "\nplots:\n", USER_STAGE)
    (directory / "stages/count_classes.py").write_text(USER_SCRIPT)
    old_project.commit()
    shutil.copy(STORED_DIRECTORY / "detector.safetensors", directory / "models")

    output = old_project.run("python", "-P", "-m", "halocline", "upgrade").output
    assert "Kept your stage count_classes." in output
    assert "Cannot" not in output
    assert "# For the annual report.\n  count_classes:" in (directory / "dvc.yaml").read_text()
    assert not (directory / "halocline").exists()
    assert not has_user_files(directory / "data/demo")
    model = (directory / "models/detector.safetensors").read_bytes()
    assert model == (STORED_DIRECTORY / "detector.safetensors").read_bytes()
    assert upgrade_project(directory) == []

    write_small_weights(directory / "weights")
    old_project.run("dvc", "repro")
    assert (directory / "data/class_count.txt").read_text() == "4 0"
    old_project.commit()
    assert len(old_project.run("git", "ls-files").output.split()) <= 40


def test_a_user_stage_whose_name_the_template_takes_is_renamed(old_project):
    directory = old_project.directory
    stage = """
  prepare:
    cmd: python -m stages.prepare
    params: [seed]
    deps: [stages/prepare.py, halocline]
    outs: [data/dives]

plots:
"""
    replace_text(directory / "dvc.yaml", "\nplots:\n", stage)
    replace_text(directory / "params.yaml", "root: data/demo", "root: data/dives")
    script = """from ._stage import run\nrun("prepare", lambda params: open("data/dives/a", "w").write("mine"))\n"""
    (directory / "stages/prepare.py").write_text(script)

    assert "Cannot" not in "".join(upgrade_project(directory))
    old_project.run("dvc", "repro", "prepare_user")
    assert (directory / "data/dives/a").read_text() == "mine"
    assert (directory / "stages/prepare.py").read_bytes() == (ROOT / "stages/prepare.py").read_bytes()


@pytest.mark.parametrize(
    ("statement", "expected", "unresolved_names"),
    [
        ("from . import _stage", "from halocline.pipeline import stage as _stage", []),
        ("import stages._stage as runner", "from halocline.pipeline import stage as runner", []),
        ("from stages._stage import *", "from halocline.pipeline.stage import *", []),
        ("from . import mine", "from . import mine", []),
        ("import os, stages._stage", "import os, stages._stage", ["stages._stage"]),
    ],
)
def test_every_form_of_import_is_migrated_or_named(statement, expected, unresolved_names):
    assert migrate_imports(statement.encode()) == (expected.encode(), unresolved_names)


def test_user_images_that_dvc_commit_recorded_are_not_taken_for_generated_scenes(old_project):
    (old_project.directory / "data/demo/VOC2007/JPEGImages/dive1.jpg").write_text("mine")
    old_project.run("dvc", "commit", "--force", "demo")
    upgrade_project(old_project.directory)
    assert has_user_files(old_project.directory / "data/demo")


def test_edits_are_kept_or_named_and_never_lost(old_project):
    directory = old_project.directory
    replace_text(directory / "dvc.yaml", "cmd: python -m stages.train", "cmd: nice python -m stages.train")
    replace_text(directory / "dvc.yaml", "stages/report.py,", "stages/report.py, notes.md,")
    append_text(directory / "dvc.yaml", "  - Mine: {x: step, y: {metrics/losses.csv: loss}}\n")
    append_text(directory / "requirements.txt", "seaborn\n")
    append_text(directory / "docs/data.md", "Our notes.\n")
    replace_text(
        directory / "stages/scg.py", "    images = read_images(", "    print(params.seed)\n    images = read_images("
    )
    (directory / "data/demo/mine.jpg").write_text("mine")
    (directory / "halocline/methods/mine.py").write_text("")
    (directory / "analyse.py").write_text("from halocline.data.tables import no_such_function\n")
    edited_files = {
        name: append_text(directory / name, "# edited\n")
        for name in ("halocline/methods/mine.py", "halocline/methods/mixup.py", "stages/needs.py", "stages/train.py")
    }

    output = "\n".join(upgrade_project(directory))
    for name, content in edited_files.items():
        assert (directory / "upgrade-backup/1" / name).read_bytes() == content
        assert f"upgrade-backup/1/{name}" in output
    assert "import of halocline.data.tables.no_such_function" in output
    assert "print(params.seed)" in (directory / "stages/scg.py").read_text()
    assert "halocline.params" not in (directory / "stages/scg.py").read_text()
    pipeline = YAML(typ="safe").load(directory / "dvc.yaml")
    assert pipeline["stages"] == STAGES | {
        "train": STAGES["train"] | {"cmd": "nice python -m stages.train"},
        "report": STAGES["report"] | {"deps": [*STAGES["report"]["deps"], "notes.md"]},
    }
    assert [next(iter(plot)) for plot in pipeline["plots"]][-2:] == ["Discriminator accuracy", "Mine"]
    assert (directory / "requirements.txt").read_text() == template.format_requirements() + "seaborn\n"
    assert [path.name for path in (directory / "docs").iterdir()] == ["data.md"]
    assert has_user_files(directory / "data/demo")


def test_a_thin_project_gets_a_newer_template_and_keeps_its_edits(tmp_path):
    Project.create(tmp_path)
    record = json.loads((tmp_path / template.RECORD).read_bytes())
    (tmp_path / "stages/scg.py").write_text("older")
    record["hashes"]["stages/scg.py"] = [template.hash_blob(b"older")]
    (tmp_path / template.RECORD).write_text(json.dumps(record))
    edited_files = {name: append_text(tmp_path / name, "# edited\n") for name in ("stages/train.py", "dvc.yaml")}
    upgrade_project(tmp_path)
    assert (tmp_path / "stages/scg.py").read_bytes() == (ROOT / "stages/scg.py").read_bytes()
    assert {name: (tmp_path / name).read_bytes() for name in edited_files} == edited_files
