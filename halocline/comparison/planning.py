"""Fingerprint each run of the grid, and find those that an earlier experiment has completed."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halocline.comparison.clone import Clone
from halocline.comparison.rows import Row, write_params
from halocline.comparison.runs import SUMMARY_PATH, Run
from halocline.comparison.snapshot import Snapshot
from halocline.comparison.stage_graph import StageGraph, load_stage_graph
from halocline.config.data import DEMO_ROOT, UNSET_TARGET_ROOT
from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.io.git import run_git
from halocline.io.hashing import compute_fingerprint
from halocline.pipeline.definitions import FINGERPRINT_DIRECTORY, get_parameter
from halocline.pipeline.demo import has_user_files
from halocline.pipeline.fingerprints import compute_stage_fingerprints

FINGERPRINT_LENGTH = 12
MAX_LABEL_LENGTH = 60  # in an experiment's name


@dataclass(frozen=True)
class RunInputs:
    """What a clone needs, besides the snapshot, to execute a run."""

    graph: StageGraph
    live_paths: list[Path]  # the sources that the snapshot lacks, which are read in place
    absolute_params: dict[str, str]  # new values for the parameters that name those by a relative path
    linked_paths: list[Path]  # the remaining relative ones, which the clone reaches by symlinks


class Planner:
    def __init__(self, snapshot: Snapshot, temporary_directory: Path) -> None:
        self._snapshot = snapshot
        self._clone = Clone(snapshot, temporary_directory)
        try:
            self._pipeline_text = (self._clone.project_directory / "dvc.yaml").read_text("utf-8", "replace")
        except FileNotFoundError:
            raise HaloclineError(f"{snapshot.project_directory} has no dvc.yaml. Run compare in a project.") from None
        self._interpolated_keys = sorted(set(re.findall(r"\$\{\s*([\w.]+)", self._pipeline_text)))
        self._inputs: dict[str, RunInputs] = {}
        self._stage_fingerprints: dict[str, dict[str, Any]] = {}  # by row label, then by stage
        # In a checkout of Halocline, the stages import the snapshot's copy of the library and not the installed one.
        self._library_object_id = snapshot.get_object_id(Path("halocline"))

    def plan_runs(self, rows: Sequence[Row], seeds: Sequence[int]) -> list[Run]:
        """Return every run, with its summary if an experiment on any commit has its fingerprint."""
        project_directory = self._snapshot.project_directory
        refs = run_git(project_directory, "for-each-ref", "--format=%(refname)", "refs/exps").splitlines()
        refs_by_fingerprint = {ref.rpartition("-")[2]: ref for ref in refs}
        runs = []
        for row in rows:
            slug = "-".join(re.findall(r"[A-Za-z0-9_]+", row.label))[:MAX_LABEL_LENGTH].rstrip("-") or "row"
            contents = compute_stage_fingerprints(project_directory, row.params)
            self._stage_fingerprints[row.label] = {name: json.loads(content) for name, content in contents.items()}
            for seed in seeds:
                run = Run(row, seed, f"{slug}-seed{seed}-{self._compute_fingerprint(row, seed)}")
                if ref := refs_by_fingerprint.get(run.fingerprint):
                    run.name = ref.rpartition("/")[2]
                    run.summary = json.loads(run_git(project_directory, "cat-file", "blob", f"{ref}:./{SUMMARY_PATH}"))
                runs.append(run)
        return runs

    def get_inputs(self, row: Row, seed: int) -> RunInputs:
        """DVC resolves dvc.yaml once for each distinct set of values that it interpolates."""
        params = self._dump_params(row, seed)
        values = {key: get_parameter(params, key) for key in self._interpolated_keys}
        cache_key = json.dumps(values)
        if cache_key not in self._inputs:
            write_params(row.params_text, {"seed": seed}, self._clone.project_directory / "params.yaml")
            self._inputs[cache_key] = self._resolve_inputs(values)
        return self._inputs[cache_key]

    def find_changed_input(self, run: Run, clone: Clone) -> str | None:
        """Return a path or module that `run`, just executed in `clone`, read in another state than was planned."""
        if path := next(filter(self._snapshot.has_changed, self.get_inputs(run.row, run.seed).live_paths), None):
            return str(path)
        if self._library_object_id:
            return None
        for name, planned in self._stage_fingerprints[run.row.label].items():
            used = json.loads((clone.project_directory / FINGERPRINT_DIRECTORY / f"{name}.json").read_bytes())
            if differences := planned.get("code", {}).items() ^ used.get("code", {}).items():
                return min(differences)[0]
        return None

    def _resolve_inputs(self, interpolated_values: dict[str, Any]) -> RunInputs:
        snapshot = self._snapshot
        graph = load_stage_graph(self._clone.project_directory)
        if SUMMARY_PATH not in graph.uncached_outputs:
            raise HaloclineError(
                f"No stage in dvc.yaml writes {SUMMARY_PATH} with `cache: false`, and compare reads the scores from "
                "it. Restore the evaluate stage."
            )
        live_paths = [
            path
            for path in graph.sources
            if not (self._is_generated(path) or snapshot.contains(path) or graph.contains_output(path))
        ]
        relative_paths = [path for path in live_paths if not path.is_absolute()]
        path_params = {
            key: Path(os.path.normpath(value))
            for key, value in interpolated_values.items()
            if isinstance(value, str) and Path(os.path.normpath(value)) in relative_paths
        }
        return RunInputs(
            graph,
            live_paths,
            absolute_params={
                key: str((snapshot.project_directory / path).resolve()) for key, path in path_params.items()
            },
            linked_paths=[path for path in relative_paths if path not in path_params.values()],
        )

    def _is_generated(self, path: Path) -> bool:
        """Whether the prepare stage creates `path` in each clone, although it is not a declared output."""
        if path.is_relative_to(DEMO_ROOT):
            return not has_user_files(self._snapshot.project_directory / DEMO_ROOT)
        return path == Path(UNSET_TARGET_ROOT)

    def _compute_fingerprint(self, row: Row, seed: int) -> str:
        """Hash all that a result depends on: the parameters, the stages, and their code and data."""
        snapshot = self._snapshot
        inputs = self.get_inputs(row, seed)
        source_hashes = {
            str(path): snapshot.get_initial_hash(path) if path in inputs.live_paths else snapshot.get_object_id(path)
            for path in inputs.graph.sources
        }
        code = [self._stage_fingerprints[row.label], self._library_object_id]
        values = [self._dump_params(row, seed), inputs.graph.definitions, code, source_hashes]
        return compute_fingerprint(values)[:FINGERPRINT_LENGTH]

    def _dump_params(self, row: Row, seed: int) -> dict[str, Any]:
        """Plug-in sections count only if dvc.yaml names them. The stage fingerprints hold those of selected ones."""
        values = row.params.model_dump(mode="json") | {"seed": seed}
        return {key: value for key, value in values.items() if key in Params.model_fields or key in self._pipeline_text}
