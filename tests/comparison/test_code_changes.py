"""Which edits of the library and of plug-ins make `halocline compare` train again.

The project has the real prepare stage and stage scripts, so the real code hashes, but its other stages run shell
commands. The library is a copy that the tests edit.
"""

import sys
from pathlib import Path

import pytest

from benchmarks.scratch import ROOT, Project, copy

pytestmark = pytest.mark.integration

PIPELINE = """
stages:
  prepare:
    cmd: python -m stages.prepare
    always_changed: true
    outs: [data/.fingerprints]
  train:
    cmd: sh stage.sh train models/weights
    params: [method, extras]
    deps: [stages/train.py, data/.fingerprints/train.json, "${data.target_root}"]
    outs: [models/weights]
  report:
    cmd:
      - sh stage.sh report data/report
      - echo '{"map50":1,"map":1,"domains":{}}' > metrics/summary.json
    deps: [stages/report.py, data/.fingerprints/report.json, models/weights]
    outs: [data/report]
    metrics:
      - metrics/summary.json: {cache: false}
"""
# Records the call, copies the stage's fingerprint to its output, and edits the file that $EDITED_FILE names.
STAGE_SCRIPT = """
echo $1 >> "$DVC_ROOT/data/calls"
cp data/.fingerprints/$1.json $2
if [ -n "$EDITED_FILE" ]; then echo "# edited" >> "$EDITED_FILE"; fi
"""
PLUGIN = """
from halocline.config.fields import Section
from halocline.registry import register_component

@register_component("{name}")
class Plugin:
    class Options(Section):
        strength: float = 0.1
"""
LOSS_MODULE = "halocline/methods/losses/reversal.py"


class Comparison:
    def __init__(self, directory):
        self.library = directory / "library"
        copy(ROOT / "halocline", self.library / "halocline")
        self.project = Project.create(directory / "project", data={"root": "data/dives"})
        self.write("dvc.yaml", PIPELINE)
        self.write("stage.sh", STAGE_SCRIPT)
        self.project.commit()

    def write(self, name, text):
        path = self.project.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def run(self, *rows, **options):
        """Return the command's output and the stages that it executed."""
        self.write("data/calls", "")
        command = [sys.executable, "-m", "halocline", "compare", *rows, "--seeds", "0"]
        output = self.project.run(*command, PYTHONPATH=str(self.library), **options).output
        return output, (self.project.directory / "data/calls").read_text().split()


@pytest.fixture
def comparison(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    return Comparison(tmp_path)


def append_line(path: Path):
    path.write_text(path.read_text(encoding="utf-8") + "\n# edited\n", encoding="utf-8")


def test_editing_a_loss_trains_again_and_editing_the_report_template_does_not(comparison):
    assert comparison.run("dsp")[1] == ["train", "report"]
    append_line(comparison.library / "halocline/reporting/report.html.j2")
    assert comparison.run("dsp")[1] == ["report"]
    append_line(comparison.library / LOSS_MODULE)
    assert comparison.run("dsp")[1] == ["train", "report"]


def test_only_the_rows_that_select_a_plugin_depend_on_it(comparison):
    rows = ("deepall", "deepall extras=[haze] haze.strength=0.375")
    comparison.write("plugins/haze.py", PLUGIN.format(name="haze"))
    assert comparison.run(*rows)[1] == ["train", "report"] * 2
    cached_files = (comparison.project.directory / ".dvc/cache/files").rglob("??/*")
    assert any('"strength": 0.375' in path.read_text() for path in cached_files)

    comparison.write("plugins/unselected.py", PLUGIN.format(name="unselected"))
    append_line(comparison.project.directory / "plugins/haze.py")
    output, stages = comparison.run(*rows)
    assert "1 already done, 1 to run" in output
    assert f"[1/1] {rows[1]}" in output
    assert stages == ["train", "report"]


def test_a_result_is_discarded_if_the_library_changed_after_planning(comparison):
    edited_file = str(comparison.library / LOSS_MODULE)
    output, _ = comparison.run("deepall", "dsp", fails=True, EDITED_FILE=edited_file)
    assert "halocline.methods.losses.reversal changed during the comparison" in output
    assert "dsp-seed0" not in comparison.project.run("git", "for-each-ref", "refs/exps").output
