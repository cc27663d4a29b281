"""The plug-in of docs/development.md, through the commands that the page shows."""

import re
import shlex

import pytest

import halocline
from benchmarks.scratch import ROOT
from halocline.io.tensor_file import read_metadata
from tests.helpers.pipeline import list_executed_stages
from tests.helpers.plugins import write_plugin

pytestmark = pytest.mark.integration


def read_code_block(language):
    text = (ROOT / "docs/development.md").read_text(encoding="utf-8")
    return re.search(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[1]


def test_the_documented_plugin(project):
    source = read_code_block("python")
    upgrade_command, experiment_command = map(shlex.split, read_code_block("sh").splitlines())
    weights_path = project.directory / "models/weights.safetensors"
    write_plugin(project.directory, "backscatter", source)
    assert project.run("python", "-m", *upgrade_command).output == "Added backscatter.strength to params.yaml.\n"
    assert list_executed_stages(project.run("dvc", "repro")) == []

    assert list_executed_stages(project.run(*experiment_command, "train")) == ["train"]
    assert '"strength": 0.3' in (project.directory / "data/.fingerprints/train.json").read_text()
    assert "type7" in project.run("python", "-m", "halocline", "inspect", ".").output

    weights = weights_path.read_bytes()
    write_plugin(project.directory, "backscatter", source.replace("(128 - ", "(255 - "))
    assert list_executed_stages(project.run("dvc", "repro", "train")) == ["train"]
    assert weights_path.read_bytes() != weights

    assert "backscatter" in read_metadata(weights_path)["training"]["components"]
    for directory in (project.directory, weights_path.parent):
        write_plugin(directory, "backscatter", "raise RuntimeError('imported with the model')")
    image = next((project.directory / "data/demo").rglob("*.jpg"))
    assert list(halocline.load(weights_path)(image).counts) == read_metadata(weights_path)["classes"]
