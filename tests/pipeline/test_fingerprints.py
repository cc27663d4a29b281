"""Which stages an edit invalidates."""

import pytest

from benchmarks.scratch import ROOT, Project, copy
from halocline.config.loading import load_params
from halocline.config.plugins import unload_plugins
from halocline.config.presets import add_missing_keys, write_values
from halocline.pipeline import sources
from halocline.pipeline.fingerprints import compute_stage_fingerprints
from halocline.pipeline.inputs import StageInputs
from halocline.project.template import write_template
from tests.helpers.pipeline import STAGES, STYLE_STAGES
from tests.helpers.plugins import HAZE, write_plugin


class FingerprintTracker(Project):
    def __init__(self, directory):
        super().__init__(directory)
        write_template(directory)
        self.fingerprints = {}
        assert self.list_changed_stages() == list(STAGES)[1:]

    def list_changed_stages(self):
        """Return the stages whose fingerprint changed since the last call."""
        unload_plugins()
        previous = self.fingerprints
        self.fingerprints = compute_stage_fingerprints(self.directory, load_params(self.directory / "params.yaml"))
        return [name for name, content in self.fingerprints.items() if content != previous.get(name)]

    def append_comment(self, name):
        with (self.directory / name).open("a") as file:
            file.write("# edited\n")
        return self.list_changed_stages()

    def set_values(self, **values):
        write_values(self.directory / "params.yaml", values)
        return self.list_changed_stages()


@pytest.fixture
def tracker(tmp_path):
    return FingerprintTracker(tmp_path)


@pytest.mark.integration
def test_a_library_edit_invalidates_the_stages_that_can_run_it(tracker, monkeypatch):
    copy(ROOT / "halocline", tracker.directory / "halocline")
    monkeypatch.setattr(sources, "PACKAGE_DIRECTORY", tracker.directory / "halocline")
    assert tracker.list_changed_stages() == []
    assert tracker.append_comment("halocline/formats/voc.py") == ["ingest"]
    assert tracker.append_comment("halocline/reporting/report.html.j2") == ["report"]
    assert tracker.append_comment("halocline/methods/domain_adversary.py") == ["train", "calibrate"]
    assert tracker.append_comment("halocline/methods/losses/reversal.py") == ["train", "calibrate"]
    assert tracker.append_comment("halocline/methods/jigen.py") == []
    assert tracker.append_comment("halocline/cli/predict.py") == []
    assert tracker.append_comment("halocline/modeling/architectures/rpn.py") == ["train", "calibrate", "evaluate"]


@pytest.mark.integration
def test_a_plugin_counts_only_while_it_is_selected(tracker):
    write_plugin(tracker.directory, "haze", HAZE + "from . import shared\n")
    write_plugin(tracker.directory, "shared", "")
    assert tracker.list_changed_stages() == []
    assert add_missing_keys(tracker.directory / "params.yaml") == ["haze.strength"]
    assert tracker.set_values(haze={"strength": 0.2}) == []
    assert tracker.set_values(extras=["haze"]) == ["train", "calibrate", "report"]
    assert tracker.set_values(haze={"strength": 0.3}) == ["train", "calibrate", "report"]
    assert tracker.append_comment("plugins/haze.py") == ["train", "calibrate"]
    assert tracker.append_comment("plugins/shared.py") == ["train", "calibrate"]


@pytest.mark.integration
def test_plugins_of_the_other_registries(tracker):
    source = "from halocline.registry import register_{0}\nregister_{0}('{1}'{2})(lambda: None)\n"
    write_plugin(tracker.directory, "layer", source.format("layer", "gate", ""))
    write_plugin(tracker.directory, "backbone", source.format("backbone", "net", ", patterns=('net_*',)"))
    write_plugin(tracker.directory, "haze", HAZE + "LAYER = 'gate'\n")
    assert tracker.list_changed_stages() == []
    tracker.set_values(extras=["haze"], detector={"backbone": "net_small"})
    for name in ("layer", "backbone"):
        assert tracker.append_comment(f"plugins/{name}.py") == ["train", "calibrate", "evaluate"]
    write_plugin(tracker.directory, "format", source.format("format", "sonar", ""))
    assert tracker.list_changed_stages() == ["ingest"]


@pytest.mark.integration
def test_options_count_only_for_selected_components(tracker):
    assert tracker.set_values(zoom={"factor": 2.0}) == ["report"]
    assert tracker.set_values(domain_adversary={"weight": 0.5}) == ["train", "calibrate", "report"]
    assert tracker.set_values(method="deepall") == [*STYLE_STAGES, "train", "calibrate", "report"]
    assert tracker.set_values(method="dann") == ["train", "calibrate", "report"]
    assert tracker.set_values(data={"root": "elsewhere"}) == ["ingest", "report"]


def test_line_endings_do_not_count(tracker):
    path = tracker.directory / "stages/train.py"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert tracker.list_changed_stages() == []


def test_a_stage_cannot_read_a_parameter_that_it_does_not_declare(tmp_path, monkeypatch):
    write_template(tmp_path)
    write_values(tmp_path / "params.yaml", {"seed": 7, "extras": ["zoom"]})
    monkeypatch.chdir(tmp_path)
    params = StageInputs("train").select_params()
    assert (params.seed, params.zoom.factor) == (7, 1.5)
    for read in (lambda: params.weather, lambda: params.data.train, lambda: params.evaluate):
        with pytest.raises(AttributeError):
            read()
