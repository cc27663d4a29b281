"""The stages that dvc.yaml defines."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from halocline.config.loading import read_yaml
from halocline.config.schema import Params
from halocline.errors import HaloclineError

FINGERPRINT_DIRECTORY = Path("data/.fingerprints")


@dataclass(frozen=True)
class StageDefinition:
    """One entry of `stages` in dvc.yaml. Paths are relative to the project, unless they are absolute."""

    name: str
    parameter_keys: list[str] | None  # dotted keys of params.yaml, or None for all of them
    dependencies: list[Path]  # `deps`, and then `untracked_dependencies`
    untracked_dependencies: list[Path]  # `meta.untracked_deps`: only the stage's fingerprint covers these
    outputs: list[Path]
    requirement: str | None  # `meta.only_if_required`: the stage is skipped unless a selected component requires this
    components_key: str | None = None  # `meta.components`: the key that lists its components, replacing the method

    @property
    def fingerprint_path(self) -> Path:
        return FINGERPRINT_DIRECTORY / f"{self.name}.json"

    def find_output_used(self, producer: "StageDefinition") -> Path | None:
        """Return the first output of `producer` that overlaps a dependency of this stage."""
        for output in producer.outputs:
            if any(path.is_relative_to(output) or output.is_relative_to(path) for path in self.dependencies):
                return output
        return None


def read_stage_definitions(project_directory: Path, params: Params) -> dict[str, StageDefinition]:
    """Return the stages by name, with `${key}` in their paths resolved from `params`.

    A path with another variable is omitted, as are the paths of a stage that has `foreach` or `wdir`.
    """
    path = project_directory / "dvc.yaml"
    try:
        return {name: _parse_stage(name, entry, params) for name, entry in read_yaml(path)["stages"].items()}
    except (AttributeError, KeyError, TypeError) as error:
        raise HaloclineError(f"{path} has an invalid `stages` section ({error}). Check it with `dvc dag`.") from None


def get_parameter(values: Any, key: str) -> Any:
    """Return the value of a dotted `key` in nested dictionaries, or None if it is missing."""
    return reduce(
        lambda section, part: section.get(part) if isinstance(section, dict) else None, key.split("."), values
    )


def _parse_stage(name: str, entry: dict[str, Any], params: Params) -> StageDefinition:
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    path_lists = {} if "wdir" in entry else entry
    outputs = [output for key in ("outs", "metrics", "plots") for output in path_lists.get(key, [])]
    untracked_dependencies = _resolve_paths(meta.get("untracked_deps", []), params)
    return StageDefinition(
        name=name,
        parameter_keys=None if meta.get("all_params") else _parse_parameter_keys(entry.get("params", [])),
        dependencies=_resolve_paths(path_lists.get("deps", []), params) + untracked_dependencies,
        untracked_dependencies=untracked_dependencies,
        outputs=_resolve_paths((next(iter(out)) if isinstance(out, dict) else out for out in outputs), params),
        requirement=meta.get("only_if_required"),
        components_key=meta.get("components"),
    )


def _parse_parameter_keys(entries: list[Any]) -> list[str] | None:
    keys = []
    for entry in entries:
        if not isinstance(entry, dict):
            keys.append(entry)
        elif "params.yaml" in entry:
            if not entry["params.yaml"]:
                return None
            keys += entry["params.yaml"]
    return keys


def _resolve_paths(templates: Iterable[str], params: Params) -> list[Path]:
    values = params.model_dump()
    paths = []
    for template in templates:
        parts = re.split(r"\$\{\s*(.+?)\s*}", template)
        parts[1::2] = [get_parameter(values, key) for key in parts[1::2]]
        if None not in parts:
            paths.append(Path("".join(map(str, parts))))
    return paths
