"""Three-way merge of dvc.yaml."""

from collections.abc import Mapping
from io import StringIO
from itertools import takewhile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from halocline.config.data import DEMO_ROOT
from halocline.config.presets import create_round_trip_parser
from halocline.pipeline.definitions import FINGERPRINT_DIRECTORY

OBSOLETE_DEPENDENCIES = ("halocline", "stages/_stage.py", "data/needs", "data/model_names.json")


def create_pipeline_parser() -> YAML:
    """Return a parser that keeps the comments and layout of dvc.yaml."""
    parser = create_round_trip_parser()
    parser.preserve_quotes = True
    parser.width = 120
    parser.indent(mapping=2, sequence=4, offset=2)
    return parser


def merge_pipeline(
    base_text: str, user_text: str, new_text: str, new_names: Mapping[str, str]
) -> tuple[str, list[str]]:
    """Apply the differences between `base_text` and `user_text` to `new_text`.

    `new_names` renames the user's stages whose names `new_text` uses.
    Return the merged text, and a message for each stage that the user added or edited.
    """
    parser = create_pipeline_parser()
    base = parser.load(base_text)
    user = parser.load(user_text)
    merged = parser.load(new_text)
    user_lines = user_text.splitlines()
    user_stages = user.get("stages") or {}
    line_numbers = {new_names.get(name, name): user_stages.lc.key(name)[0] for name in user_stages}  # type: ignore[union-attr]
    for name, new_name in new_names.items():
        user_stages[new_name] = user_stages.pop(name)
    template_names = set(merged["stages"])
    messages = []
    for name, stage in user_stages.items():
        if name in base["stages"]:
            if stage != base["stages"][name]:
                messages.append(
                    f"Kept your edit of the stage {name}."
                    if name in template_names
                    else f"Cannot carry over your edit of the stage {name}, which this version does not have."
                )
        elif name not in template_names:
            messages.append(f"Kept your stage {name}.")
    _merge_value(base, user, merged)
    for name, stage in merged["stages"].items():
        if _replace_obsolete_dependencies(name, stage):
            messages.append(f"The stage {name} now depends on the library through {FINGERPRINT_DIRECTORY.as_posix()}.")
        if name not in template_names:
            preceding_lines = [line.strip() for line in user_lines[: line_numbers[name]]]
            comments = list(takewhile(lambda line: line.startswith("#"), reversed(preceding_lines)))[::-1]
            merged["stages"].ca.items.pop(name, None)
            before = "".join(f"\n{comment.removeprefix('#').strip()}" for comment in comments)
            merged["stages"].yaml_set_comment_before_after_key(name, before=before or "\n", indent=2)
    parser.dump(merged, text := StringIO())
    return text.getvalue(), messages


def _merge_value(base: Any, user: Any, new: Any) -> Any:
    """Return `new` with the user's changes. Mappings merge by key and lists by item, in place."""
    if user == base:
        return new
    if all(isinstance(value, dict) for value in (base, user, new)):
        for key in base:
            if key not in user:
                new.pop(key, None)
        for key, value in user.items():
            if key in base and key in new:
                new[key] = _merge_value(base[key], value, new[key])
            elif key not in base and key not in new:
                new[key] = value
        return new
    if all(isinstance(value, list) for value in (base, user, new)):
        for item in base:
            if item not in user and item in new:
                new.remove(item)
        new.extend([item for item in user if item not in base and item not in new])
        return new
    return user


def _replace_obsolete_dependencies(name: str, stage: dict[str, Any]) -> bool:
    """Replace dependencies on removed files by the stage's fingerprint. Return whether there were any."""
    is_foreach = "do" in stage
    dependencies = stage.get("do", stage).get("deps", [])
    obsolete = [path for path in dependencies if any(map(Path(path).is_relative_to, OBSOLETE_DEPENDENCIES))]
    for path in obsolete:
        dependencies.remove(path)
    # The prepare stage generates the demo scenes, so it must run before a stage that reads them.
    if not obsolete and not any(Path(path).is_relative_to(DEMO_ROOT) for path in dependencies):
        return False
    fingerprint = (FINGERPRINT_DIRECTORY / f"{name}.json").as_posix()
    if fingerprint not in dependencies and not is_foreach and not {"wdir", "matrix"} & set(stage):
        dependencies.append(fingerprint)
    return bool(obsolete)
