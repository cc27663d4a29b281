import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from halocline.config.loading import load_params
from halocline.config.presets import add_missing_keys, apply_preset, list_preset_names
from halocline.config.schema import Params
from halocline.errors import HaloclineError

ROOT = Path(__file__).parents[2]


def load_text(tmp_path, text):
    (tmp_path / "params.yaml").write_bytes(text.encode())
    return load_params(tmp_path / "params.yaml")


@pytest.fixture
def params_file(tmp_path):
    """The project's params.yaml at its defaults, even after `dvc exp run -S`."""
    path = Path(shutil.copy(ROOT / "params.yaml", tmp_path))
    apply_preset("default", path)
    return path


def test_params_yaml_lists_every_option():
    def list_keys(values):
        return {name: set(section) if isinstance(section, dict) else None for name, section in values.items()}

    assert list_keys(YAML(typ="safe").load(ROOT / "params.yaml")) == list_keys(Params().model_dump())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stpes: 5}", "train.stpes is not a parameter. Did you mean train.steps?"),
        ("trian: {steps: 5}", "trian is not a parameter. Did you mean train?"),
        ("batch_size: 5", "batch_size is not a parameter. Did you mean train.batch_size?"),
        ("method: deapall", "method is 'deapall', but must be 'deepall', 'dsp', 'dann'"),
        ("method: deapall", "Did you mean 'deepall'?"),
        ("extras: [emma]", "Did you mean 'ema'?"),
        ("train: {steps: 0}", "train.steps is 0: input should be greater than or equal to 1."),
        ("train: {steps: true}", "train.steps is True"),
        ("train: {lr: .nan}", "train.lr is nan"),
        ("train: {lr: '0,001'}", "train.lr is '0,001'"),
        ("scg: {enabled: no}", "scg.enabled is 'no', but must be true or false"),
        ("scg: false", "scg is False, but must be a section"),
        ("data: {test: type7}", "data.test is 'type7', but must be a list, such as [type7]."),
        ("data: {test: [type1]}", "the domain 'type1' is listed twice"),
        ("detector: {short_side: 999}", "short_side (999) exceeds long_side"),
        ("seed: 1\nseed: 2", "is not valid YAML"),
        ("", "contains no `key: value` lines"),
    ],
)
def test_invalid_values_are_named(tmp_path, text, message):
    with pytest.raises(HaloclineError, match=re.escape(message)) as error:
        load_text(tmp_path, text)
    assert "params.yaml" in str(error.value)


def test_values_as_dvc_and_people_write_them(tmp_path):
    params = load_text(
        tmp_path, "\ufefftrain:\r\n  lr: 1e-05\r\n  weight_decay: 0\r\ndata: {train: [2023, 2024-05-01]}\r\n"
    )
    assert (params.train.lr, params.train.weight_decay) == (1e-5, 0)
    assert params.data.train == ["2023", "2024-05-01"]


def test_the_papers_preset(params_file):
    apply_preset("s-uodac2020", params_file)
    params = load_params(params_file)
    assert (params.detector.backbone, params.detector.long_side) == ("resnet50.tv_in1k", 1333)
    assert (params.train.steps, params.train.epochs, params.domain_adversary.weight) == (None, 12, 0.7)
    assert (params.base_domains.count, params.evaluate.protocol) == (128, "voc07")


@pytest.mark.parametrize("name", list_preset_names())
def test_a_preset_keeps_comments_and_leaves_no_value_behind(params_file, name):
    before = params_file.read_text(encoding="utf-8")
    apply_preset(name, params_file)
    assert re.findall("#.*", params_file.read_text(encoding="utf-8")) == re.findall("#.*", before)
    apply_preset("default", params_file)
    assert params_file.read_text(encoding="utf-8").split() == before.split()


@pytest.mark.parametrize("name", ["robust", "adapt"])
def test_a_method_preset_changes_only_the_method(params_file, name):
    apply_preset("cityscapes-foggy", params_file)
    before = load_params(params_file)
    apply_preset(name, params_file)
    after = load_params(params_file)
    assert (after.method, after.scg.enabled, "teacher" in after.extras) == ("dsp", True, name == "adapt")
    assert all(getattr(after, key) == getattr(before, key) for key in ("data", "detector", "train", "evaluate"))


def test_upgrading_writes_out_every_key_and_changes_no_value(tmp_path):
    path = Path(shutil.copy(ROOT / "tests/stored_formats/e4e61fe/params.yaml", tmp_path))
    before = load_params(path)
    assert "meaa.variant" in add_missing_keys(path)
    assert YAML(typ="safe").load(path) == before.model_dump()
    assert add_missing_keys(path) == []


@pytest.mark.integration
def test_an_unknown_preset_changes_nothing(params_file):
    before = params_file.read_bytes()
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from halocline.cli import main; main()"
    command = [sys.executable, "-c", code, "preset", "suodac"]
    result = subprocess.run(command, cwd=params_file.parent, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: There is no preset 'suodac'. Did you mean s-uodac2020?")
    assert params_file.read_bytes() == before
