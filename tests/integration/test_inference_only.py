"""The installation of inference-only/, in an environment that has only its declared dependencies."""

import json
import sys
import zipfile
from importlib.metadata import Distribution, distribution

import pytest
from packaging.requirements import Requirement
from PIL import Image

from benchmarks.scratch import ROOT, Project, copy
from halocline.project.template import copy_files, list_files
from tests.helpers.blobs import render_school, write_image, write_untrained_model, write_video
from tests.helpers.results import read_columns, run_command

pytestmark = pytest.mark.integration
HEAVY_DISTRIBUTIONS = {"torch", "mmdet", "dvc", "scipy", "pyarrow", "imagecodecs", "matplotlib", "onnx"}
REVIEW_AND_LOAD = """
import json, pathlib, halocline
from halocline.review.api import ReviewApi
from halocline.review.server import bind_server

api = ReviewApi(pathlib.Path("out"), "test")
client = api.app.test_client()
frame = {"file": "dive.mp4", "frame": 1}
headers = {"Host": "127.0.0.1", "Origin": "http://127.0.0.1"}
decision = {**frame, "reviewer": "test", "action": "draw", "box": [8, 8, 40, 40], "class": "eel"}
responses = [client.get(path, query_string=frame, headers=headers) for path in ("/", "/api/season", "/api/image")]
responses.append(client.post("/api/decisions", json=decision, headers=headers))
api.close()
detector = halocline.load("detector.safetensors")
frames = [found.frame for found in detector.stream("in/dive.mp4")]
print(json.dumps([[response.status_code for response in responses], frames, len(detector("in/a.png").counts)]))
"""


def collect_dependencies(package, found):
    for requirement in map(Requirement, package.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            dependency = distribution(requirement.name)
            if dependency.name not in found:
                found[dependency.name] = dependency
                collect_dependencies(dependency, found)
    return found


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The unpacked wheel, and links to the installed files of its dependencies."""
    checkout = tmp_path_factory.mktemp("checkout")
    copy(ROOT / "halocline", checkout / "halocline")
    copy_files(ROOT, ["inference-only/*", "requirements.txt", "pyproject.toml"], checkout)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    Project(checkout / "inference-only").run("python", "-c", build)
    site = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(next(checkout.glob("inference-only/dist/*"))) as wheel:
        wheel.extractall(site)
    dependencies = collect_dependencies(Distribution.at(next(site.glob("*.dist-info"))), {})
    assert not HEAVY_DISTRIBUTIONS & set(dependencies)
    links = {file.parts[0]: each.locate_file(file.parts[0]) for each in dependencies.values() for file in each.files}
    for name in links.keys() - {"..", "__pycache__"}:
        (site / name).symlink_to(links[name])
    return site


def run_isolated(site, directory, *arguments, fails=False):
    variables = {"PYTHONPATH": str(site), "HALOCLINE_RUNTIME": "", "XDG_CACHE_HOME": str(directory / "cache")}
    return Project(directory).run(sys.executable, "-S", *arguments, fails=fails, **variables).output


def test_the_wheel_has_the_code_and_the_review_page(site):
    patterns = ["**/*.py", "review/static/*"]
    assert list_files(site / "halocline", patterns) == list_files(ROOT / "halocline", patterns)


def test_other_commands_name_the_full_installation(site, tmp_path):
    output = run_isolated(site, tmp_path, "-m", "halocline", "init", "project", fails=True)
    assert output.startswith("Error: `halocline init` needs torch")
    assert "`pip install .`" in output
    assert not (tmp_path / "project").exists()


def test_predict_count_review_and_load(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HALOCLINE_RUNTIME", raising=False)
    run_command("export", write_untrained_model(tmp_path / "plain.safetensors"), "--out", "detector.safetensors")
    write_image("in/a.png")
    write_video("in/dive.mp4", [render_school(2)] * 3)
    Image.new("RGB", (64, 48)).save("in/b.jp2")

    predict = ["predict", "detector.safetensors", "in", "--out", "out", "--threshold", "0", "--export", "viame"]
    output = run_isolated(site, tmp_path, "-m", "halocline", *predict, fails=True)
    assert "b.jp2: its encoding needs a package that is not installed. Run `pip install imagecodecs`." in output
    assert read_columns("counts", "image") == [("a.png",), *((f"dive.mp4#{index}",) for index in range(3))]
    assert json.loads(run_isolated(site, tmp_path, "-c", REVIEW_AND_LOAD)) == [[200] * 4, [0, 1, 2], 2]
    assert "Review decisions applied: 1." in run_isolated(site, tmp_path, "-m", "halocline", "count", "out")
