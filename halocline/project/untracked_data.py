"""Declare the data directories that DVC cannot hash as `meta.untracked_deps`, which the prepare stage fingerprints."""

from io import StringIO
from pathlib import Path

from halocline.config.loading import read_yaml
from halocline.config.schema import Params
from halocline.io.atomic import write_atomic
from halocline.pipeline.file_states import find_rejected_ignore_file
from halocline.project.pipeline_merge import create_pipeline_parser


def untrack_data_roots(pipeline_path: Path, project_directory: Path, params: Params) -> list[str]:
    """Edit the ingest stage in `pipeline_path`, and return a message for each data root that it moves from `deps`."""
    parser = create_pipeline_parser()
    pipeline = read_yaml(pipeline_path, parser)
    stage = pipeline["stages"].get("ingest", {})
    messages = []
    for key, root in {"data.root": params.data.root, "data.target_root": params.data.target_root}.items():
        dependency = f"${{{key}}}"
        if dependency in stage.get("deps", []) and find_rejected_ignore_file(Path(root), project_directory):
            stage["deps"].remove(dependency)
            if "meta" not in stage:
                stage.insert(1, "meta", {})
            stage["meta"].setdefault("untracked_deps", []).append(dependency)
            messages.append(f"DVC cannot hash {key}, which has a .dvcignore, so the prepare stage detects its changes.")
    if messages:
        parser.dump(pipeline, text := StringIO())
        write_atomic(pipeline_path, text.getvalue().encode())
    return messages
