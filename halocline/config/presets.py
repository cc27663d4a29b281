"""Apply presets and other values to params.yaml, keeping its comments."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from halocline.config.loading import find_closest_match, read_yaml
from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.io.atomic import open_atomic

PRESET_DIRECTORY = Path(__file__).parents[1] / "presets"
USER_KEYS = {"seed", "weights_dir"}


def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


def load_preset_values(name: str) -> dict[str, Any]:
    """Return the values that a preset sets: those of the sections under its `only`, or else all but USER_KEYS.

    A key that the preset omits gets its default, so no value of an earlier preset remains.
    """
    names = list_preset_names()
    if name not in names:
        raise HaloclineError(
            f"There is no preset {name!r}. Did you mean {find_closest_match(name, names)}? "
            f"The presets are {', '.join(names)}."
        )
    values = read_yaml(PRESET_DIRECTORY / f"{name}.yaml")
    sections = set(values.pop("only", Params.model_fields)) - USER_KEYS
    return Params.model_validate(values).model_dump(include=sections)


def load_preset_params(name: str) -> Params:
    """Return the defaults, overridden by the preset's values."""
    return Params.model_validate(load_preset_values(name))


def apply_preset(name: str, path: Path) -> dict[str, tuple[Any, Any]]:
    """Rewrite `path`, keeping its comments, and return each changed key's old and new value."""
    return write_values(path, load_preset_values(name))


def add_missing_keys(path: Path) -> list[str]:
    """Write the default of each key that `path` lacks, plug-in options included, and return those keys."""
    return list(write_values(path, Params().model_dump(mode="json"), replace=False))


def create_round_trip_parser() -> YAML:
    """Return a parser that preserves comments and layout."""
    parser = YAML()
    parser.width = 4096
    parser.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return parser


def write_values(path: Path, values: dict[str, Any], replace: bool = True) -> dict[str, tuple[Any, Any]]:
    """Write the nested `values` to `path`, and return each changed key's old and new value.

    Without `replace`, existing keys keep their values.
    """
    parser = create_round_trip_parser()
    document = read_yaml(path, parser)
    if changes := _assign_values(document, values, "", replace):
        with open_atomic(path) as file:
            parser.dump(document, file)
    return changes


def _assign_values(
    document: dict[str, Any], values: dict[str, Any], prefix: str, replace: bool
) -> dict[str, tuple[Any, Any]]:
    changes: dict[str, tuple[Any, Any]] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            if not isinstance(document.get(key), dict):
                document[key] = {}
            changes |= _assign_values(document[key], value, f"{key}.", replace)
        elif key not in document or (replace and document[key] != value):
            changes[prefix + key] = (document.get(key), value)
            if isinstance(value, list):
                value = CommentedSeq(value)
                value.fa.set_flow_style()
            document[key] = value
    return changes
