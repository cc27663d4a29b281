"""Read and validate params.yaml."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from halocline.config.plugins import load_plugins
from halocline.config.schema import Params
from halocline.config.yaml_limits import MAX_YAML_BYTES, YAML_ERRORS, check_yaml
from halocline.errors import HaloclineError

_NAME_LIST_KEYS = ("classes", "train", "val", "test", "adapt", "rename")


def load_params(path: Path) -> Params:
    """Return the validated parameters in `path`, after importing the plug-ins in the same directory."""
    content = _restore_name_spelling(path, read_yaml(path))
    load_plugins(path.parent)
    try:
        return Params.model_validate(content)
    except ValidationError as error:
        messages = "".join(f"\n  {_format_validation_error(details)}" for details in error.errors())
        raise HaloclineError(f"{path} is invalid:{messages}") from None


def read_yaml(path: Path, parser: YAML | None = None) -> dict[str, Any]:
    """Return the mapping in `path`. The default `parser` returns plain Python values."""
    # ruamel.yaml, like DVC, follows YAML 1.2. PyYAML would read the `1e-05` that `dvc exp run -S` writes as a string.
    try:
        with path.open("rb") as file:
            data = file.read(MAX_YAML_BYTES + 1)
        content = _parse_yaml(data, parser) if parser else deepcopy(_parse_plain_yaml(data))
    except OSError as error:
        raise HaloclineError(f"Cannot read {path}: {error.strerror}. Run this in the project directory.") from None
    except YAML_ERRORS as error:
        cause = str(error).replace("<byte string>", str(path))
        raise HaloclineError(f"{path} is not valid YAML. Correct it and save it as UTF-8.\n{cause}") from None
    if not isinstance(content, dict):
        raise HaloclineError(f"{path} contains no `key: value` lines. Restore it with `git checkout {path}`.")
    return content


def find_closest_match(word: object, choices: Iterable[str]) -> str:
    """Return the most similar of `choices`, ignoring case."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    return by_lowercase[get_close_matches(str(word).lower(), by_lowercase, n=1, cutoff=0)[0]]


def _parse_yaml(data: bytes, parser: YAML) -> Any:
    check_yaml(data)
    return parser.load(data)


@lru_cache(maxsize=32)
def _parse_plain_yaml(data: bytes) -> Any:
    """Cached, because a stage reads params.yaml and dvc.yaml several times, and the parser is pure Python."""
    return _parse_yaml(data, YAML(typ="safe", pure=True))


def _restore_name_spelling(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Replace domain and class names that YAML parsed as numbers (007, 2024_05, 1.10) by their source text."""
    data = content.get("data")
    if not isinstance(data, dict):
        return content
    keys = [key for key in _NAME_LIST_KEYS if not _contains_only_strings(data.get(key))]
    if not keys:
        return content
    source = read_yaml(path, YAML(typ="base", pure=True)).get("data", {})
    return content | {"data": data | {key: _replace_scalars(data[key], source.get(key)) for key in keys}}


def _contains_only_strings(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_contains_only_strings, [*value, *value.values()] if isinstance(value, dict) else value))
    return value is None or isinstance(value, str)


def _replace_scalars(value: Any, source: Any) -> Any:
    """Return `value` with each scalar but null taken from `source`, the same document parsed without types."""
    if isinstance(value, dict) and isinstance(source, dict):
        value = [list(pair) for pair in value.items()]
        source = [list(pair) for pair in source.items()]
    if isinstance(value, list) and isinstance(source, list) and len(value) == len(source):
        return list(map(_replace_scalars, value, source))
    return value if value is None or not isinstance(source, str) else source


def _format_validation_error(details: Mapping[str, Any]) -> str:
    value = details["input"]
    key = ".".join(part for part in details["loc"] if isinstance(part, str))
    match details["type"]:
        case "extra_forbidden":
            return f"{key} is not a parameter. Did you mean {_find_closest_key(key)}?"
        case "value_error":
            return f"{key}: {details['ctx']['error']}."
        case "literal_error":
            expected = details["ctx"]["expected"]
            closest = find_closest_match(repr(value), expected.replace(" or ", ", ").split(", "))
            return f"{key} is {value!r}, but must be {expected}. Did you mean {closest}?"
        case "bool_type":
            return f"{key} is {value!r}, but must be true or false."
        case "list_type":
            return f"{key} is {value!r}, but must be a list, such as [{'' if value is None else value}]."
        case "model_type":
            return f"{key} is {value!r}, but must be a section with its keys indented below it."
    return f"{key} is {value!r}: {details['msg'][0].lower()}{details['msg'][1:]}."


def _find_closest_key(key: str) -> str:
    sections = Params().model_dump()
    keys = [f"{name}.{leaf}" for name, section in sections.items() if isinstance(section, dict) for leaf in section]
    same_leaf_keys = [known for known in [*sections, *keys] if known.split(".")[-1] == key.split(".")[-1]]
    return find_closest_match(key, same_leaf_keys or (keys if "." in key else sections))
