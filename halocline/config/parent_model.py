"""The model file that `train.init_from` names. This module does not import torch."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from halocline.config import schema
from halocline.errors import HaloclineError

# The keys of `detector` that determine the shape or the meaning of the weights.
ARCHITECTURE_KEYS = {
    "architecture",
    "backbone",
    "finest_stride",
    "coarsest_stride",
    "fpn_channels",
    "anchor_scales",
    "roi_size",
    "head_channels",
}


def locate_parent_model(init_from: str, project_directory: Path, outputs: Iterable[Path] = ()) -> Path:
    """Return the file `init_from`. Raise HaloclineError if it is missing, or is one of the pipeline's `outputs`.

    A relative path starts at the user's project, also in an experiment's copy of it, which lacks ignored files.
    """
    workspace = project_directory / os.environ.get("DVC_ROOT", "")
    path = workspace / init_from
    locations = {Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)}
    for output in (workspace / output for output in outputs):
        if output.parent.resolve() / output.name in locations:
            raise HaloclineError(
                f"params.yaml: train.init_from is {init_from}, which `dvc repro` deletes and rewrites, so every run "
                "would start from another model. Run `halocline finetune`, which stores a copy and sets "
                "train.init_from to it, or copy the file yourself."
            )
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file can raise)
        raise HaloclineError(
            f"params.yaml: train.init_from is {init_from}, which is not a file. Give a model file, absolute or "
            "relative to the project. If DVC tracks it, run `dvc pull`."
        )
    return path


def read_detector_settings(path: Path) -> schema.Detector:
    """Return the `detector` section of a model file of any format, without reading its tensors."""
    from halocline.io.tensor_file import read_metadata

    try:
        return schema.Detector.model_validate(read_metadata(path)["detector"])
    except (KeyError, ValidationError):
        raise HaloclineError(
            f"{path} has no valid `detector` metadata. Give a models/detector.safetensors that `dvc repro` wrote."
        ) from None


def find_seen_domains(path: Path, domains: Iterable[str]) -> list[str] | None:
    """Return those of `domains` that the model `path` or an ancestor was trained on, or None if one has no record.

    Names are compared without their `root:` or `target:` prefix.
    """
    from halocline.io.tensor_file import read_metadata

    def remove_prefix(name: str) -> str:
        return name.removeprefix("root:").removeprefix("target:")

    try:
        training = read_metadata(path)["training"]
        records = [each["domains"] for each in (training, *training["parents"])]
        names = {remove_prefix(domain["name"]) for record in records for domain in record}
    except (KeyError, TypeError, AttributeError):
        return None
    return [name for name in domains if remove_prefix(name) in names] or ([] if all(records) else None)


def inherit_architecture(settings: schema.Detector, parent_settings: schema.Detector) -> schema.Detector:
    """Return `settings` with the ARCHITECTURE_KEYS of `parent_settings`."""
    return settings.model_copy(update=parent_settings.model_dump(include=ARCHITECTURE_KEYS))
