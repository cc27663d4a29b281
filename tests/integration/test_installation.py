"""The wheel, and the commands of docs/tutorial.md run from it."""

import json
import re
import shutil
import sys
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from benchmarks.scratch import ROOT, Project, copy
from benchmarks.scripted_reviewer import ScriptedReviewer
from halocline.data.synthetic.write import write_demo
from halocline.modeling.metadata import read_model_metadata
from halocline.project.template import PACKED, PACKED_FILES, copy_files, list_files
from halocline.review.api import ReviewApi
from halocline.review.draft_labels import find_results_directory
from tests.helpers.blobs import write_video

pytestmark = pytest.mark.integration


def build_distribution(kind, source):
    Project(source).run("python", "-c", f"from setuptools import build_meta; build_meta.build_{kind}('dist')")
    return next((source / "dist").iterdir())


def copy_checkout(directory):
    copy(ROOT / "halocline", directory / "halocline")
    copy_files(
        ROOT, [*PACKED_FILES, "requirements.txt", "pyproject.toml", "setup.py", "README.md", "LICENSE"], directory
    )
    return directory


def read_package(site):
    paths = [path for path in (site / "halocline").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(site): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A wheel that was built from the source distribution, unpacked."""
    directory = tmp_path_factory.mktemp("wheel")
    with tarfile.open(build_distribution("sdist", copy_checkout(directory / "checkout"))) as archive:
        archive.extractall(directory / "source", filter="data")
    with zipfile.ZipFile(build_distribution("wheel", next((directory / "source").iterdir()))) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def test_the_wheel_contains_the_library_and_the_template(site):
    assert list_files(site / "halocline", ["**/*"]) == list_files(ROOT / "halocline", ["**/*"])
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["halocline"]
    assert list_files(site / "halocline" / PACKED, ["**/*"]) == list_files(ROOT, PACKED_FILES)


def test_an_installation_from_a_git_url_equals_the_wheel_and_projects_name_that_url(site, tmp_path):
    repository = Project(copy_checkout(tmp_path / "checkout"))
    repository.initialise_repository()
    url = f"git+{repository.directory.as_uri()}"
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--target", "site"]
    Project(tmp_path).run("python", "-m", "pip", "install", *options, url)
    assert read_package(tmp_path / "site") == read_package(site)
    Project(tmp_path).run("site/bin/halocline", "init", "project", PYTHONPATH=str(tmp_path / "site"))
    commit = repository.run("git", "rev-parse", "HEAD").output.strip()
    assert (tmp_path / "project/requirements.txt").read_text().startswith(f"halocline @ {url}@{commit}")


def write_dives(directory):
    """Three labelled sites, and the tutorial's three recordings in five chapters."""
    write_demo(directory / "scenes", seed=0, images_per_water=4, test_images=2)
    for water, name in {1: "north", 2: "south", 3: "west"}.items():
        (directory / "dives" / name).mkdir(parents=True)
        for file in (directory / "scenes").rglob(f"type{water}_*"):
            shutil.copy(file, directory / "dives" / name)
    for index, name in enumerate(["1/GX010123", "1/GX020123", "1/GX010124", "2/GX010045", "2/GX020045"]):
        write_video(directory / f"season/card{name}.MP4", [np.full((64, 96, 3), 40 * index, np.uint8)] * 12)


def draw_and_confirm_starfish(results_directory, file, frame):
    """Stands in for the page, which tests/review drives in a browser."""
    api = ReviewApi(results_directory, "test")
    reviewer = ScriptedReviewer(api)
    position = {"reviewer": "test", "file": file, "frame": frame}
    reviewer.send_request("decisions", json={**position, "action": "draw", "box": [8, 8, 40, 40], "class": "starfish"})
    boxes = reviewer.send_request("frame", query_string=position)["boxes"]
    counted = [box for box in boxes if box["counted"]]
    reviewer.send_request("decisions", json={**position, "action": "check", "counted": counted})
    api.close()


def test_the_tutorial(site, tmp_path):
    write_dives(tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/halocline").write_text(f'#!/bin/sh\nexec "{sys.executable}" -P -m halocline "$@"\n')
    (tmp_path / "bin/halocline").chmod(0o755)
    environment = {"PYTHONPATH": str(site), "GIT_CONFIG_GLOBAL": str(tmp_path / "none"), "GIT_CONFIG_NOSYSTEM": "1"}
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    field_sheet = re.search(r"^```csv\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1]
    (tmp_path / "field-sheet.csv").write_text(re.sub(r"0:0\d:\d\d", "0:00:00", field_sheet))
    project = Project(tmp_path / "counter")
    shell = Project(tmp_path)
    output = ""
    for line in "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).splitlines():
        if line == "cd counter":
            shell = project
            shell.set(scg={"enabled": False}, detector={"long_side": 96, "short_side": 64})
            shell.set(train={"steps": 2, "batch_size": 2, "warmup_steps": 0})
        elif line == "cd ..":
            shell = Project(tmp_path)
        elif line == "halocline review counts":
            draw_and_confirm_starfish(tmp_path / "counts", "card1/GX020123.MP4", 6)
        elif line == "halocline review south-reef":
            for name in pd.read_csv(tmp_path / "south-reef/sources.csv")["written"].iloc[[0, -1]]:
                draw_and_confirm_starfish(find_results_directory(tmp_path / "south-reef"), name, -1)
        else:
            output += shell.run("sh", "-c", f'PATH="{tmp_path}/bin:$PATH"; {line}', **environment).output

    assert "train     north, south: 8 images" in output
    assert re.search(r"preset    accurate-cpu\ntime      about \d+ min", output)
    assert list(json.loads((project.directory / "metrics/summary.json").read_bytes())["domains"]) == ["root:west"]
    assert (tmp_path / "halocline-samples.jpg").is_file()
    assert (project.directory / "metrics/report.html").is_file()
    committed = project.run("git", "show", "--name-only", "--format=").output.split()
    assert committed == ["dvc.lock", "metrics/summary.json", "params.yaml"]
    starfish = pd.read_csv(tmp_path / "counts/deployments.csv").query("`class` == 'starfish'")
    assert starfish[["deployment", "frames"]].to_numpy().tolist() == [["N01", 4], ["N02", 2], ["S01", 4]]
    assert starfish["maxn"].iloc[0] >= 1
    assert len(list((tmp_path / "dives/this-year").rglob("*.jpg"))) == 1
    assert "holds out images of target:south-reef" in output
    training = read_model_metadata(project.directory / "models/detector.safetensors").training
    assert [domain.name for domain in training.domains] == ["north", "south", "target:south-reef"]
    assert len(training.parents) == 1
