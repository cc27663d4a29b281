"""The first stage protects users' files, and provides the demo scenes."""

from pathlib import Path

import pytest

from halocline.config.loading import load_params
from halocline.config.presets import write_values
from halocline.errors import HaloclineError
from halocline.pipeline.definitions import FINGERPRINT_DIRECTORY
from halocline.pipeline.prepare import prepare_project
from halocline.project.template import write_template
from tests.helpers.pipeline import STAGES, list_outputs

pytestmark = pytest.mark.integration
DEMO = Path("data/demo")


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    write_template(tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    write_values(Path("params.yaml"), {"demo": {"images_per_water": 1, "test_images": 1}})


def run_prepare(**values):
    write_values(Path("params.yaml"), values)
    FINGERPRINT_DIRECTORY.mkdir(exist_ok=True)
    prepare_project(load_params(Path("params.yaml")))


def read_tree(directory):
    return {
        path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in [directory, *directory.rglob("*")]
    }


def test_the_only_directories_that_dvc_deletes_are_internal():
    directories = [output for name in STAGES for output in list_outputs(name) if not Path(output).suffix]
    assert directories == ["data/.fingerprints", *(f"data/tables/{role}" for role in ("train", "val", "test", "adapt"))]


def test_generated_scenes_follow_the_parameters_until_the_user_changes_a_file(capsys):
    run_prepare()
    assert len(list(DEMO.rglob("*.jpg"))) == 7
    run_prepare(demo={"test_images": 2})
    assert len(list(DEMO.rglob("*.jpg"))) == 8
    next(DEMO.rglob("*.xml")).write_text("corrected")
    expected = read_tree(DEMO)
    run_prepare(seed=1)
    assert read_tree(DEMO) == expected
    assert "data/demo contains your files" in capsys.readouterr().out


@pytest.mark.parametrize("is_link", [False, True])
def test_user_files_in_the_default_directories_are_untouched(tmp_path, is_link):
    directories = [tmp_path / "dives" if is_link else DEMO, Path("data/none")]
    for directory in directories:
        directory.mkdir()
        (directory / "0001.jpg").write_text("mine")
    if is_link:
        DEMO.symlink_to(directories[0])
    expected = [read_tree(directory) for directory in directories]
    run_prepare()
    assert [read_tree(directory) for directory in directories] == expected


@pytest.mark.parametrize("root", ["data/tables/train/dives", "data/detections", "models", "."])
def test_a_data_root_that_overlaps_an_output_is_rejected(root):
    with pytest.raises(HaloclineError, match=r"data.root \(.*\) overlaps"):
        run_prepare(data={"root": root})


@pytest.mark.parametrize("output", ["data/tables/test", "models/detector.safetensors"])
def test_an_output_that_is_a_link_is_rejected(tmp_path, output):
    Path(output).parent.mkdir(exist_ok=True)
    Path(output).symlink_to(tmp_path / "mine")
    with pytest.raises(HaloclineError, match="is a symbolic link"):
        run_prepare()


def test_an_experiment_gets_the_inputs_that_git_ignores(tmp_path, monkeypatch):
    workspace = Path.cwd()
    copy = workspace / ".dvc/tmp/exps/copy"
    write_template(copy)
    for name in ("data/demo/0001.jpg", "dives/0001.jpg", "weights/net.safetensors"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("mine")
    monkeypatch.setenv("DVC_ROOT", str(workspace))
    monkeypatch.chdir(copy)
    run_prepare(data={"target_root": "dives"})
    for name in ("data/demo/0001.jpg", "dives/0001.jpg", "weights/net.safetensors"):
        assert Path(name).read_text() == "mine"
