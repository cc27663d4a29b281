"""The first stage, which runs every time. Without plug-ins or a misspelt model name, it does not import torch."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from halocline.config.backbones import find_backbone_entry
from halocline.config.data import DEMO_ROOT, UNSET_TARGET_ROOT
from halocline.config.parent_model import (
    find_seen_domains,
    inherit_architecture,
    locate_parent_model,
    read_detector_settings,
)
from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.methods.registry import check_method
from halocline.pipeline.definitions import FINGERPRINT_DIRECTORY, StageDefinition, read_stage_definitions
from halocline.pipeline.demo import has_user_files, update_demo
from halocline.pipeline.file_states import find_rejected_ignore_file, get_workspace_directory
from halocline.pipeline.fingerprints import compute_stage_fingerprints
from halocline.pipeline.outputs import clear_incomplete_markers


def prepare_project(params: Params) -> None:
    """Validate the project in the working directory, provide its input directories, and write the fingerprints."""
    stages = read_stage_definitions(Path(), params).values()
    detector = params.detector
    if init_from := params.train.init_from:
        parent_model = locate_parent_model(init_from, Path(), [output for stage in stages for output in stage.outputs])
        detector = inherit_architecture(detector, read_detector_settings(parent_model))
        if seen := find_seen_domains(parent_model, [*params.data.val, *params.data.test]):
            raise HaloclineError(
                f"params.yaml: the model in train.init_from was trained on a domain named {seen[0]!r}, so it cannot "
                "be in data.val or data.test. Score another domain or, if this one holds other images, rename it."
            )
    check_method(params.model_copy(update={"detector": detector}))
    _check_model_names(params)
    _check_outputs(_select_stages_from_ingest(list(stages)), params)
    _link_workspace_inputs(params, [output for stage in stages for output in stage.outputs])
    _check_data_roots([stage for stage in stages if stage.name == "ingest"], params)
    update_demo(params)
    if not os.path.lexists(UNSET_TARGET_ROOT):  # DVC warns about a dependency that is an empty directory.
        Path(UNSET_TARGET_ROOT).mkdir(parents=True)
        Path(UNSET_TARGET_ROOT, "unused.txt").write_bytes(b"This directory represents an unset data.target_root.\n")
    if "DVC_STAGE" in os.environ:  # DVC compares outputs with dvc.lock, so it detects incomplete ones itself.
        clear_incomplete_markers()
    for name, content in compute_stage_fingerprints(Path(), params).items():
        write_atomic(FINGERPRINT_DIRECTORY / f"{name}.json", content)


def _check_model_names(params: Params) -> None:
    """Check the timm names before any stage runs. A name that timm's source contains needs no import of timm."""
    names = {
        "style_stats.encoder": params.style_stats.encoder,
        "decoder.encoder": params.decoder.encoder,
        "domain_classifier.backbone": params.domain_classifier.backbone,
    }
    for key, section in params.get_detector_sections().items():
        entry = find_backbone_entry(section.backbone)
        if entry is None or entry.attributes.get("timm_names"):
            names[f"{key}.backbone"] = section.backbone
    spec = find_spec("timm")
    paths = Path(spec.origin).with_name("models").glob("*.py") if spec and spec.origin else []
    timm_source = b"".join(path.read_bytes() for path in paths)
    for key, name in names.items():
        if (f"'{name}': " if "." in name else f"'{name}.").encode() not in timm_source:
            from halocline.modeling.backbones.pretrained import check_model_name

            check_model_name(name, f"params.yaml: {key}")


def _select_stages_from_ingest(stages: list[StageDefinition]) -> list[StageDefinition]:
    """Return ingest and every stage downstream of it. A user's stage upstream of it may write data.root."""
    selected = [stage for stage in stages if stage.name == "ingest"]
    for producer in selected:  # grows during the iteration
        selected += [stage for stage in stages if stage not in selected and stage.find_output_used(producer)]
    return selected


def _check_outputs(stages: Iterable[StageDefinition], params: Params) -> None:
    """Raise HaloclineError if DVC, which deletes a stage's outputs before running it, would touch the user's files."""
    input_directories = {
        "data.root": params.data.root,
        "data.target_root": params.data.target_root,
        "data.splits": params.data.splits,
        "weights_dir": params.weights_dir,
    }
    for stage in stages:
        for output in stage.outputs:
            description = f"{output}, an output that the {stage.name} stage deletes and rewrites"
            target = output.resolve()
            is_cache_link = target.parts[-4:-2] == ("files", "md5")  # from DVC's `cache.type = symlink`
            if output.is_symlink() and not is_cache_link:
                raise HaloclineError(f"{description}, is a symbolic link to {target}. Remove or rename the link.")
            for key, value in input_directories.items():
                directory = Path(value).resolve()
                if directory.is_relative_to(target) or target.is_relative_to(directory):
                    raise HaloclineError(
                        f"params.yaml: {key} ({value}) overlaps {description}. Move your files to a directory of "
                        f"their own, and set {key} to it."
                    )


def _check_data_roots(stages: Iterable[StageDefinition], params: Params) -> None:
    """Raise HaloclineError if one of `stages` lists a data root under `deps` that DVC would refuse to hash."""
    for stage in stages:
        for root in (Path(params.data.root), Path(params.data.target_root)):
            is_tracked = root in stage.dependencies and root not in stage.untracked_dependencies
            if is_tracked and (ignore_file := find_rejected_ignore_file(root, Path())):
                raise HaloclineError(
                    f"DVC cannot hash {root}, because it contains {ignore_file}. Run `halocline upgrade`, which makes "
                    "the prepare stage detect its changes instead."
                )


def _link_workspace_inputs(params: Params, outputs: list[Path]) -> None:
    """In a queued or temporary experiment, link the inputs that its copy of the project lacks, as git ignores them."""
    workspace = get_workspace_directory()
    if workspace.resolve() == Path.cwd():
        return
    paths = [Path(params.data.root), Path(params.data.target_root), Path(params.weights_dir)]
    paths = [path for path in paths if path != Path(UNSET_TARGET_ROOT)]
    if not has_user_files(workspace / DEMO_ROOT):
        paths = [path for path in paths if not path.is_relative_to(DEMO_ROOT)]
    paths += [Path(params.weights_dir, file.name) for file in (workspace / params.weights_dir).glob("*.safetensors")]
    for path in paths:
        is_inside_project = not path.is_absolute() and ".." not in path.parts
        is_generated = any(output.is_relative_to(path) or path.is_relative_to(output) for output in outputs)
        if is_inside_project and not is_generated and not os.path.lexists(path) and (workspace / path).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(workspace / path, target_is_directory=(workspace / path).is_dir())
