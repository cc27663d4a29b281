"""The stages of dvc.yaml as DVC resolves them, with `${…}`, `foreach`, `matrix` and `wdir` applied."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from networkx import dfs_postorder_nodes

from halocline.errors import HaloclineError
from halocline.pipeline.fingerprints import PREPARE_STAGE


@dataclass(frozen=True)
class StageGraph:
    """Paths are relative to the project, unless dvc.yaml or a parameter gives them as absolute."""

    definitions: dict[str, Any]  # by stage name, in execution order
    outputs: list[Path]
    uncached_outputs: list[Path]  # those that git stores instead of DVC's cache
    sources: list[Path]  # the dependencies that no stage writes, except params.yaml

    def contains_output(self, path: Path) -> bool:
        return any(output.is_relative_to(path) for output in self.outputs)


def load_stage_graph(project_directory: Path) -> StageGraph:
    """Resolve the stages of `project_directory`/dvc.yaml against the params.yaml beside it.

    Frozen stages, `.dvc` files and other dvc.yaml files are left out, so their outputs count as sources.
    """

    def get_path(entry: Any) -> Path:
        path = Path(entry.def_path)
        return path if path.is_absolute() else Path(os.path.relpath(entry.fs_path, project_directory))

    try:
        with Repo(str(project_directory)) as repo:
            stages = [
                stage
                for stage in dfs_postorder_nodes(repo.index.graph)
                if Path(stage.path) == project_directory / "dvc.yaml" and not stage.frozen
            ]
    except DvcException as error:
        raise HaloclineError(f"DVC cannot load dvc.yaml: {error}\nCorrect it until `dvc stage list` works.") from None
    stages.sort(key=lambda stage: stage.name != PREPARE_STAGE)  # it also creates directories that are not outputs
    outputs = [output for stage in stages for output in stage.outs]
    output_paths = [get_path(output) for output in outputs]
    dependencies = {get_path(dep) for stage in stages for dep in stage.deps if dep.protocol == "local"}
    return StageGraph(
        definitions={
            stage.name: [
                stage.cmd,
                os.path.relpath(stage.wdir, project_directory),
                [entry.def_path for entry in (*stage.deps, *stage.outs)],
            ]
            for stage in stages
        },
        outputs=output_paths,
        uncached_outputs=[get_path(output) for output in outputs if output.is_in_repo and not output.use_cache],
        sources=sorted(
            path for path in dependencies - {Path("params.yaml")} if not any(map(path.is_relative_to, output_paths))
        ),
    )
