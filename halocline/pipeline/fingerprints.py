"""The fingerprint of a stage: every input that DVC cannot track by itself.

That is the hash of each module that the stage can import, the selected registry entries with their options, the
state of data in other DVC repositories, and the hash of the model in train.init_from. The stage depends on a file with
this content, so DVC reruns it on a change.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halocline.config.backbones import find_backbone_entry
from halocline.config.data import DEMO_ROOT
from halocline.config.parent_model import locate_parent_model
from halocline.config.schema import Params
from halocline.io.hashing import compute_fingerprint, hash_file
from halocline.methods.registry import find_component_requiring, list_component_names, list_option_sections
from halocline.pipeline.definitions import StageDefinition, get_parameter, read_stage_definitions
from halocline.pipeline.demo import compute_demo_key
from halocline.pipeline.file_states import find_nested_repositories, read_file_states
from halocline.pipeline.sources import SourceFile, SourceIndex
from halocline.registry import ARCHITECTURES, BACKBONES, COMPONENTS, FORMATS, LAYERS, Entry, Registry

PREPARE_STAGE = "prepare"  # the stage that writes the fingerprints
REGISTRY_IMPORTS = {
    "halocline.registry.COMPONENTS": COMPONENTS,
    "halocline.registry.ARCHITECTURES": ARCHITECTURES,
    "halocline.registry.BACKBONES": BACKBONES,
    "halocline.registry.LAYERS": LAYERS,
    "halocline.registry.FORMATS": FORMATS,
}


def compute_stage_fingerprints(project_directory: Path, params: Params) -> dict[str, bytes]:
    """Return the content of the fingerprint file of each stage that depends on one, by the stage's name."""
    builder = FingerprintBuilder(project_directory, params)
    definitions = read_stage_definitions(project_directory, params).values()
    return {stage.name: builder.build(stage) for stage in definitions if stage.fingerprint_path in stage.dependencies}


class FingerprintBuilder:
    """Builds the fingerprints of a project's stages for one set of parameters."""

    def __init__(self, project_directory: Path, params: Params) -> None:
        self._project_directory = project_directory
        self._params = params
        self._values = params.model_dump(mode="json")
        self._sources = SourceIndex(project_directory)
        self._entries_by_key: dict[str | None, dict[Registry, list[Entry]]] = {}

    def build(self, stage: StageDefinition) -> bytes:
        fingerprint: dict[str, Any] = {"skipped": True}
        if not self.is_skipped(stage):
            fingerprint = {
                "params": {key: get_parameter(self._values, key) for key in self.list_parameter_keys(stage)},
                "code": self._sources.hash_sources(self._find_code(stage)[0].values()),
                "data": dict(self._hash_untracked_data(stage)),
            }
            if parent_model := self.find_parent_model(stage):
                fingerprint["data"]["train.init_from"] = hash_file(parent_model)
        return json.dumps(fingerprint, indent=1, sort_keys=True).encode() + b"\n"

    def find_parent_model(self, stage: StageDefinition) -> Path | None:
        """Return the file of train.init_from, if it is set and `stage` declares it. `deps` cannot hold a null."""
        init_from = self._params.train.init_from
        if not init_from or {"train", "train.init_from"}.isdisjoint(stage.parameter_keys or ()):
            return None
        stages = read_stage_definitions(self._project_directory, self._params).values()
        outputs = [output for each in stages for output in each.outputs]
        return locate_parent_model(init_from, self._project_directory, outputs)

    def is_skipped(self, stage: StageDefinition) -> bool:
        return stage.requirement is not None and not find_component_requiring(self._params, stage.requirement)

    def list_parameter_keys(self, stage: StageDefinition) -> list[str]:
        """Return the keys that `stage` declares, and the option sections of the registry entries that it uses."""
        selected_entries = self._get_entries(stage)
        if stage.parameter_keys is None:
            keys = list(Params.model_fields)
            registries = list(selected_entries)
        else:
            keys = list(stage.parameter_keys)
            registries = self._find_code(stage)[1]
        for registry in registries:
            for entry in selected_entries[registry]:
                if registry is COMPONENTS:
                    keys += [section for section in list_option_sections(entry.name) if section in self._values]
                if not entry.is_builtin and entry.name in (self._params.model_extra or {}):
                    keys.append(entry.name)
        return list(dict.fromkeys(keys))

    def _get_entries(self, stage: StageDefinition) -> dict[Registry, list[Entry]]:
        key = stage.components_key
        if key not in self._entries_by_key:
            names = sorted(get_parameter(self._values, key) or []) if key else list_component_names(self._params)
            self._entries_by_key[key] = self._select_entries(names)
        return self._entries_by_key[key]

    def _select_entries(self, component_names: list[str]) -> dict[Registry, list[Entry]]:
        """Return the entries that a run with these parameters can load.

        Every format takes part in detection. Any built-in architecture, backbone or layer can be in a model file. One
        from a plug-in counts if the parameters or another selected plug-in contain its name as a string.
        """
        selected = {
            registry: [entry for entry in registry.entries.values() if entry.is_builtin]
            for registry in (ARCHITECTURES, BACKBONES, LAYERS)
        }
        selected[FORMATS] = list(FORMATS.entries.values())
        selected[COMPONENTS] = [COMPONENTS.entries[name] for name in component_names]
        for section in self._params.get_detector_sections().values():
            entry = find_backbone_entry(section.backbone)
            if entry and entry not in selected[BACKBONES]:  # A pattern can select it, instead of its name.
                selected[BACKBONES].append(entry)
        while True:
            plugins = [entry for entries in selected.values() for entry in entries if not entry.is_builtin]
            closure = self._sources.find_import_closure(entry.module for entry in plugins)
            plugin_sources = [source for source in closure.values() if not source.module.startswith("halocline")]
            values = json.dumps([self._values.get(key) for key in (*Params.model_fields, *(e.name for e in plugins))])
            referenced = [
                (registry, entry)
                for registry in (ARCHITECTURES, BACKBONES, LAYERS)
                for entry in registry.entries.values()
                if entry not in selected[registry]
                and (json.dumps(entry.name) in values or any(s.contains_string(entry.name) for s in plugin_sources))
            ]
            if not referenced:
                return selected
            for registry, entry in referenced:
                selected[registry].append(entry)

    def _find_code(self, stage: StageDefinition) -> tuple[dict[str, SourceFile], list[Registry]]:
        """Return the modules that the scripts among the stage's dependencies can run, and the registries they use."""
        scripts = [path for path in stage.dependencies if path.suffix == ".py" and not path.is_absolute()]
        modules = [".".join(path.with_suffix("").parts) for path in scripts]
        registries: list[Registry] = []
        while True:
            closure = self._sources.find_import_closure(modules)
            # halocline.config imports the registries only to validate names.
            consumers = [source for name, source in closure.items() if not name.startswith("halocline.config.")]
            imports = {name for source in consumers for name in source.list_imports()}
            used = [registry for name, registry in REGISTRY_IMPORTS.items() if name in imports]
            if used == registries:
                return closure, registries
            registries = used
            modules += [entry.module for registry in used for entry in self._get_entries(stage)[registry]]

    def _hash_untracked_data(self, stage: StageDefinition) -> Iterator[tuple[str, str]]:
        for path in stage.dependencies:
            if path.is_relative_to(DEMO_ROOT):
                yield "demo", compute_demo_key(self._params)
            if path in stage.untracked_dependencies:
                directories = [self._project_directory / path]
            else:
                directories = find_nested_repositories(path, self._project_directory)
            if directories:
                states = [
                    [str(Path(file).relative_to(directory)), *state]
                    for directory in directories
                    for file, state in read_file_states([directory]).items()
                ]
                yield path.as_posix(), compute_fingerprint(sorted(states))
