import re

import pytest

from halocline.config.loading import load_params
from halocline.config.plugins import find_project_directory
from halocline.config.presets import add_missing_keys, apply_preset
from halocline.errors import HaloclineError
from halocline.project.template import write_template
from tests.helpers.plugins import HAZE, write_plugin


def load_with_plugin(directory, text, source=HAZE):
    write_plugin(directory, "haze", source)
    (directory / "params.yaml").write_text(text)
    return load_params(directory / "params.yaml")


def test_options_take_their_defaults_or_the_values_in_params_yaml(tmp_path):
    assert load_with_plugin(tmp_path, "extras: [haze]").haze.strength == 0.1
    assert load_with_plugin(tmp_path, "method: haze\nhaze: {strength: 3}").model_dump()["haze"] == {"strength": 3}


def test_missing_options_are_added_and_presets_keep_them(tmp_path):
    load_with_plugin(tmp_path, "seed: 0")
    assert "haze.strength" in add_missing_keys(tmp_path / "params.yaml")
    load_with_plugin(tmp_path, "haze: {strength: 3}")
    apply_preset("default", tmp_path / "params.yaml")
    assert load_params(tmp_path / "params.yaml").haze.strength == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("haze: {strenght: 1}", "haze.strenght is not a parameter. Did you mean haze.strength?"),
        ("haze: {strength: high}", "haze.strength is 'high'"),
        ("haze: 1", "haze is 1, but must be a section"),
        ("extras: [hase]", "Did you mean 'haze'?"),
        ("detector: {architecture: retina}", "Did you mean 'retinanet'?"),
    ],
)
def test_invalid_values_are_named(tmp_path, text, message):
    with pytest.raises(HaloclineError, match=re.escape(message)):
        load_with_plugin(tmp_path, text)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nimport no_such_module", "haze.py, line 2: ModuleNotFoundError"),
        ("def f(:", "SyntaxError: invalid syntax (haze.py, line 1)"),
        (HAZE.replace('"haze"', '"zoom"'), "already registers"),
        (HAZE.replace('"haze"', '"train"'), "params.yaml already uses the name train"),
        (HAZE.replace(" = 0.1", ""), "strength needs a valid default value"),
        (HAZE.replace("= 0.1", "= 'high'"), "strength needs a valid default value"),
        (HAZE.replace("Options(Section)", "Options"), "must be a subclass of"),
    ],
    ids=["import", "syntax", "duplicate", "reserved", "required", "default", "base"],
)
def test_a_broken_plugin_is_named(tmp_path, source, message):
    with pytest.raises(HaloclineError, match=re.escape(message)) as error:
        load_with_plugin(tmp_path, "seed: 0", source)
    assert "haze.py" in str(error.value)


def test_only_a_project_and_its_subdirectories_have_its_plugins(tmp_path):
    write_template(tmp_path / "project")
    write_plugin(tmp_path, "haze", HAZE)
    assert find_project_directory(tmp_path / "project/models") == tmp_path / "project"
    assert find_project_directory(tmp_path) is None
