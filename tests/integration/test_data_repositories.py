"""A data set that is, or contains, another DVC repository."""

import json
from pathlib import Path

import pytest

from benchmarks.scratch import Project
from halocline.config.loading import load_params
from halocline.config.presets import write_values
from halocline.errors import HaloclineError
from halocline.pipeline.fingerprints import compute_stage_fingerprints
from halocline.pipeline.prepare import prepare_project
from halocline.project.create import create_project
from halocline.project.template import write_template
from halocline.project.upgrade import upgrade_project
from tests.helpers.scene_images import sample_scene, write_scene_image

pytestmark = pytest.mark.integration


def write_data_set(root, repository):
    for index, site in enumerate(["north", "south", "west"]):
        write_scene_image(root / site / "0.png", sample_scene(index))
    (root / repository / ".dvc").mkdir()
    (root / repository / ".dvcignore").touch()


def add_class(root):
    write_scene_image(root / "north/0.png", sample_scene(0), boxes=[("octopus", 1, 1, 30, 30)])


@pytest.mark.parametrize(("root", "repository"), [("dives", "."), ("project/dives", "."), ("project/dives", "north")])
def test_ingest_runs_and_a_label_edit_reruns_it(tmp_path, root, repository):
    write_data_set(tmp_path / root, repository)
    create_project(tmp_path / "project", tmp_path / root)
    project = Project(tmp_path / "project")
    project.run("dvc", "repro", "ingest")
    add_class(tmp_path / root)
    project.run("dvc", "repro", "ingest")
    assert json.loads((project.directory / "data/tables/classes.json").read_bytes()) == ["fish", "octopus"]


def test_upgrade_adapts_a_project_whose_data_set_became_a_repository(tmp_path, monkeypatch):
    write_data_set(tmp_path / "dives", "north")
    write_template(tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    write_values(Path("params.yaml"), {"data": {"root": str(tmp_path / "dives")}})
    params = load_params(Path("params.yaml"))
    with pytest.raises(HaloclineError, match=r"north/\.dvcignore\. Run `halocline upgrade`"):
        prepare_project(params)

    upgrade_project(Path())
    assert upgrade_project(Path()) == []
    before = compute_stage_fingerprints(Path(), params)
    add_class(tmp_path / "dives")
    after = compute_stage_fingerprints(Path(), params)
    assert [name for name in before if before[name] != after[name]] == ["ingest"]
