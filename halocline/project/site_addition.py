"""Add a labelled directory to a project's training domains, and set the project up to fine-tune a model on it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from halocline.config.data import UNSET_TARGET_ROOT, Data
from halocline.config.loading import load_params
from halocline.config.parent_model import locate_parent_model
from halocline.config.presets import write_values
from halocline.data.classes import normalise_class_name
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.formats.drafts import REVIEW_DIRECTORY
from halocline.io.atomic import write_atomic
from halocline.io.hashing import hash_file
from halocline.methods.registry import check_method
from halocline.modeling.metadata import read_model_metadata
from halocline.project.fine_tuning_recipe import build_fine_tuning_values

PARAMS_PATH = Path("params.yaml")
ADDED_DIRECTORY = Path("labelled")  # becomes data.target_root, and holds copies of directories outside data.root
PARENT_DIRECTORY = Path("parents")


def add_site(directory: Path, model: Path) -> Iterator[str]:
    """Change the project in the working directory, and yield the lines to print. On an error nothing is changed."""
    params = load_params(PARAMS_PATH)
    if not directory.is_dir():
        raise HaloclineError(f"{directory} is not a directory. Give the directory with the images and their labels.")
    if not model.is_file():
        raise HaloclineError(f"{model} does not exist. Run `dvc repro` or `dvc pull` first, or give --model.")
    metadata = read_model_metadata(model)
    with ExitStack() as rollback:
        rollback.callback(write_atomic, PARAMS_PATH, PARAMS_PATH.read_bytes())
        domain, data_values = _place_directory(directory, params.data, rollback)
        data = Data.model_validate(params.data.model_dump() | data_values)
        reading = read_tables(DataSet.from_params(data), {"train": [domain]})
        split = reading.splits["train"]
        if data.classes:
            known_names = set(map(normalise_class_name, data.classes))
            new_classes = [name for name in reading.classes if normalise_class_name(name) not in known_names]
            data_values["classes"] = [*data.classes, *new_classes]
        data_values["train"] = [*(name for name in data.train if name != domain), domain]

        parent = PARENT_DIRECTORY / f"{hash_file(model)[:12]}.safetensors"
        if not parent.exists():
            _create_directory(PARENT_DIRECTORY, rollback)
            rollback.callback(parent.unlink, missing_ok=True)
            write_atomic(parent, model.read_bytes())
        values = build_fine_tuning_values(params, metadata.training.steps)
        values["train"]["init_from"] = parent.as_posix()
        changes = write_values(PARAMS_PATH, values | {"data": data_values, "detector": metadata.detector.model_dump()})
        check_method(load_params(PARAMS_PATH))
        _track_with_dvc(locate_parent_model(parent.as_posix(), Path()))
        rollback.pop_all()

    yield f"{domain}: {len(split.images):,} labelled images, {len(split.boxes):,} boxes of {', '.join(reading.classes)}"
    if left_out_count := len(reading.listed_images) - len(split.images):
        yield f"{left_out_count:,} other images have no saved labels or cannot be used, and are left out."
    if "target_root" in data_values and not directory.resolve().is_relative_to(ADDED_DIRECTORY.resolve()):
        yield f"Copied {directory} into {ADDED_DIRECTORY}. Make any further corrections in that copy."
    yield f"Stored {model} as {parent}, which DVC tracks."
    yield from (f"{key}: {old} -> {new}" for key, (old, new) in changes.items())


def _place_directory(directory: Path, data: Data, rollback: ExitStack) -> tuple[str, dict[str, Any]]:
    """Return the name of `directory` as a training domain, and the values of `data` that this name requires."""
    resolved = directory.resolve()
    root = Path(data.root).resolve()
    if root.is_relative_to(resolved) or Path.cwd().is_relative_to(resolved):
        raise HaloclineError(f"{directory} contains data.root or the project. Give the new images' own directory.")
    if resolved.is_relative_to(root):
        return _check_unscored(resolved.relative_to(root).as_posix(), data), {}
    values: dict[str, Any] = {}
    target_root = Path(data.target_root)
    if target_root == Path(UNSET_TARGET_ROOT):
        target_root = ADDED_DIRECTORY
        # With a data.target_root, names in these roles refer to it unless they have a prefix.
        for role, names in (("test", data.test), ("adapt", data.adapt)):
            values[role] = [f"root:{name.removeprefix('root:').removeprefix('target:')}" for name in names]
    if target_root == ADDED_DIRECTORY:
        values["target_root"] = ADDED_DIRECTORY.as_posix()
    if target_root.resolve() in resolved.parents:
        return _check_unscored(f"target:{resolved.relative_to(target_root.resolve()).as_posix()}", data), values
    if target_root != ADDED_DIRECTORY:
        raise HaloclineError(
            f"{directory} is outside data.root ({data.root}) and data.target_root ({data.target_root}), so DVC would "
            "not see it. Move it into one of them."
        )
    destination = ADDED_DIRECTORY / resolved.name
    if os.path.lexists(destination):
        raise HaloclineError(f"{destination} exists. Give that directory, or rename {directory} to add it as another.")
    _create_directory(ADDED_DIRECTORY, rollback)
    rollback.callback(shutil.rmtree, destination, ignore_errors=True)
    try:
        shutil.copytree(directory, destination, copy_function=shutil.copyfile, ignore=_list_hidden_names)
    except OSError as error:
        raise HaloclineError(f"Cannot copy {directory} to {destination}: {error}. Check both.") from None
    return f"target:{resolved.name}", values


def _list_hidden_names(_: str, names: list[str]) -> list[str]:
    """REVIEW_DIRECTORY is copied, so that `halocline review` can continue in the copy."""
    return [name for name in names if name.startswith(".") and name != REVIEW_DIRECTORY]


def _check_unscored(domain: str, data: Data) -> str:
    scored_names = {name.removeprefix("root:").removeprefix("target:") for name in (*data.val, *data.test)}
    if domain.removeprefix("target:") in scored_names:
        raise HaloclineError(f"{domain} is in data.val or data.test. Remove it there before training on it.")
    return domain


def _create_directory(path: Path, rollback: ExitStack) -> None:
    if not path.is_dir():
        path.mkdir()
        rollback.callback(path.rmdir)


def _track_with_dvc(path: Path) -> None:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(".") as repo:
            repo.scm_context.quiet = True
            repo.add(os.fspath(path))
    except DvcException as error:
        raise HaloclineError(f"`dvc add {path}` failed: {error}") from None
