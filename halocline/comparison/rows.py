"""Parse the command line into the rows of a table, each with its validated parameters."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML, YAMLError

from halocline.config import presets
from halocline.config.data import UNSET_TARGET_ROOT
from halocline.config.loading import find_closest_match, load_params
from halocline.config.methods import list_method_names
from halocline.config.schema import Params
from halocline.errors import HaloclineError

ORACLE = "oracle"
METHODS_WITH_SCG = ["dsp"]
Settings = dict[str, Any]  # parameter values by dotted key


@dataclass(frozen=True)
class Row:
    label: str
    is_oracle: bool
    params: Params
    params_text: str  # its params.yaml


def build_rows(params_path: Path, specs: Sequence[str], shared: Sequence[str], varied: Sequence[str]) -> list[Row]:
    """Return one row for each spec and each combination of varied values.

    Args:
        params_path: the params.yaml that every row starts from.
        specs: each is `NAME key=value …`. If there is none, `params_path` is the only row.
        shared: `key=value` settings for every row.
        varied: `key=a,b,c` lists of values.
    """
    load_params(params_path)  # also imports the plug-ins, which rows may select
    shared_settings = dict(map(_parse_setting, shared))
    sweeps = [[(key, value) for value in values] for key, values in map(_parse_sweep, varied)]
    rows = []
    for spec, combination in product(specs or [""], product(*sweeps)):
        # A space starts a new setting only before `key=`, so values may contain spaces.
        name, *assignments = re.split(r"\s+(?=[\w.]+=)", " " + spec.strip())
        label = " ".join([*spec.split(), *(f"{key}={_format_value(value)}" for key, value in combination)])
        try:
            row_settings = dict([*map(_parse_setting, assignments), *combination])
            rows.append(_build_row(params_path, label, name.strip(), shared_settings, row_settings))
        except HaloclineError as error:
            raise HaloclineError(f"In the row '{label or 'params.yaml'}': {error}") from None
    labels = [row.label for row in rows]
    if duplicates := [label for label in labels if labels.count(label) > 1]:
        raise HaloclineError(f"The row '{duplicates[0]}' is given twice. Give it once.")
    return rows


def parse_seeds(text: str) -> list[int]:
    tokens = text.replace(",", " ").split()
    if not tokens or not all(token.isdecimal() and int(token) < 2**32 for token in tokens):
        raise HaloclineError(f"--seeds is {text!r}. Give comma-separated integers below 2**32, such as 0,1,2.")
    return list(dict.fromkeys(map(int, tokens)))


def write_params(params_text: str, settings: Settings, path: Path) -> None:
    """Write `params_text` to `path` with `settings` applied and its comments kept."""
    parser = presets.create_round_trip_parser()
    document = parser.load(params_text)
    for key, value in settings.items():
        *section_names, leaf = key.split(".")
        section = document
        for name in section_names:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        # JSON is YAML in flow style. ruamel.yaml would corrupt a block list that precedes a comment.
        is_collection = isinstance(value, list | dict)
        section[leaf] = parser.load(json.dumps(value, default=str, ensure_ascii=False)) if is_collection else value
    parser.dump(document, path)


def _build_row(params_path: Path, label: str, name: str, shared_settings: Settings, row_settings: Settings) -> Row:
    method = "deepall" if name == ORACLE else name if name in list_method_names() else None
    settings = shared_settings | ({"method": method} if method else {}) | row_settings
    if "seed" in settings:
        raise HaloclineError("seed cannot be set like other parameters. Use --seeds, such as --seeds 0,1,2.")
    settings.setdefault("evaluate.calibration_folds", 0)  # No score of a comparison depends on the threshold.
    if "method" in settings:
        settings.setdefault("scg.enabled", settings["method"] in METHODS_WITH_SCG)
    with TemporaryDirectory() as directory:
        path = Path(shutil.copyfile(params_path, Path(directory) / params_path.name))
        if name and not method:
            _apply_preset(name, path)
        params = _apply_settings(settings, path)
        if name == ORACLE:
            params = _apply_settings(_build_oracle_settings(params), path)
        return Row(label or params.method, name == ORACLE, params, path.read_text(encoding="utf-8"))


def _apply_settings(settings: Settings, path: Path) -> Params:
    write_params(path.read_text(encoding="utf-8"), settings, path)
    try:
        return load_params(path)
    except HaloclineError as error:
        raise HaloclineError(str(error).replace(str(path), "a parameter")) from None


def _apply_preset(name: str, path: Path) -> None:
    preset_names = presets.list_preset_names()
    if name not in preset_names:
        choices = [*list_method_names(), ORACLE, *preset_names]
        raise HaloclineError(
            f"{name!r} is neither a method nor a preset. Did you mean {find_closest_match(name, choices)}? "
            f"A row starts with one of {', '.join(choices)}, optionally followed by key=value settings inside the "
            "same quotes, such as 'deepall extras=[zoom]'."
        )
    presets.apply_preset(name, path)


def _build_oracle_settings(params: Params) -> Settings:
    data = params.data
    if not data.adapt:
        raise HaloclineError("the oracle trains on the labels of data.adapt, which is empty. List the target there.")
    if test_domains := [name for name in data.adapt if name in data.test]:
        raise HaloclineError(
            f"the oracle would train on the labels of {test_domains[0]!r}, which is also in data.test. Give "
            "data.adapt another labelled part of the target."
        )
    prefix = "target:" if Path(data.target_root) != Path(UNSET_TARGET_ROOT) else ""
    return {
        "data.train": [name if name.startswith(("root:", "target:")) else prefix + name for name in data.adapt],
        "data.adapt": [],
        "data.val": [name for name in data.val if name not in data.adapt],
    }


def _parse_setting(assignment: str) -> tuple[str, Any]:
    key, separator, value = assignment.partition("=")
    if not separator or not key:
        raise HaloclineError(f"{assignment!r} is not a setting. Write key=value, such as train.steps=500.")
    try:
        return key, YAML(typ="safe", pure=True).load(value)
    except YAMLError:
        raise HaloclineError(
            f"The value of {key}, {value}, is not valid YAML. Check its brackets and quotes."
        ) from None


def _parse_sweep(assignment: str) -> tuple[str, list[Any]]:
    key, _, values = assignment.partition("=")
    if not values.strip():
        raise HaloclineError(
            f"--vary {assignment} has no values. Write key=a,b,c, such as base_domains.count=32,64,128."
        )
    return _parse_setting(f"{key}=[{values}]")


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
