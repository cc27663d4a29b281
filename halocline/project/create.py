"""Create a project for `halocline init`: inspect the data, write the parameters and splits, and commit."""

import re
from pathlib import Path

from halocline.config.data import Data
from halocline.config.loading import load_params
from halocline.config.presets import apply_preset, load_preset_params, write_values
from halocline.data.inspection.inspection import Inspection, inspect_directory, inspect_project
from halocline.data.reading import ROLES
from halocline.data.split_file import write_split_file
from halocline.errors import FileError, HaloclineError
from halocline.project.choices import describe_data, describe_duration, describe_training
from halocline.project.machine import detect_machine
from halocline.project.recipe import choose_preset, fit_recipe
from halocline.project.repository import check_project_directory, create_repository, open_staging_directory
from halocline.project.roles import RolePlan, plan_roles
from halocline.project.template import write_template
from halocline.project.untracked_data import untrack_data_roots


def create_project(directory: Path, root: Path | None, preset: str | None = None, by_style: bool = False) -> list[str]:
    """Create the project in `directory`, and return the lines that describe its choices.

    Args:
        directory: It may exist, and may contain `root`. It is unchanged if this function raises.
        root: The data set, or None for the generated scenes.
        preset: With `root`, the default is `accurate` for a GPU and `accurate-cpu` otherwise.
        by_style: Hold out the images whose colour statistics differ most from the others.
    """
    directory = directory.absolute()
    check_project_directory(directory)
    preset_data = load_preset_params(preset or "default").data
    if root is None and by_style:
        raise HaloclineError("--test-by-style splits your own images. Give their directory with --data.")
    if root and directory.resolve().is_relative_to(root.resolve()):
        raise HaloclineError(
            f"{directory} is inside the data set {root.resolve()}, which is never written to. Choose another directory."
        )

    with open_staging_directory(directory) as staging_directory:
        write_template(staging_directory)
        params_path = staging_directory / "params.yaml"
        apply_preset("default", params_path)
        if root:
            root = root.resolve()
            lines = _configure_for_data(params_path, root, preset, preset_data, by_style)
            if root.is_relative_to(directory.resolve()):
                # Relative, so that a copy of the project reads its own copy of the data set.
                relative_root = root.relative_to(directory.resolve()).as_posix()
                write_values(params_path, {"data": {"root": relative_root}})
                _add_to_gitignore(staging_directory, relative_root)
        else:
            apply_preset(preset or "default", params_path)
            lines = [f"data      {load_params(params_path).data.root}, from the {preset or 'default'} preset"]
        params = load_params(params_path)
        lines += describe_training(params)
        lines += [f"note      {note}" for note in untrack_data_roots(staging_directory / "dvc.yaml", directory, params)]
        if create_repository(staging_directory, "\n".join(["Start a Halocline project", "", *lines])):
            lines.append("note      git has no user name or e-mail, so the project's .git/config has a placeholder.")
    return lines


def _configure_for_data(
    params_path: Path, root: Path, preset: str | None, preset_data: Data, by_style: bool
) -> list[str]:
    """Write the split files, and the data, detector and schedule parameters. Return the lines that describe them."""
    data = preset_data.model_copy(update={"root": str(root)})
    if preset_data != Data() and not by_style and (preset_roles := _plan_preset_roles(params_path.parent, data)):
        inspection, plan = preset_roles
    else:
        try:
            inspection = inspect_directory(root, tolerant=False, separate_unlabelled=True)
        except FileError as error:
            raise HaloclineError(f"{error}\nNo project was made. `halocline inspect` lists every problem.") from error
        plan = plan_roles(inspection, by_style)
        data = Data.model_validate({"root": str(root), **plan.domains})
    _check_labels(inspection, plan)
    for name, rows in plan.split_files.items():
        write_split_file(params_path.parent / data.splits / f"{name}.csv", rows)

    machine = detect_machine()
    train = plan.images["train"]
    preset = preset or choose_preset(machine)
    apply_preset(preset, params_path)
    write_values(params_path, {"data": data.model_dump()})
    if preset_data == Data():  # A benchmark's preset has its paper's sizes and schedule.
        write_values(params_path, fit_recipe(load_params(params_path), train, inspection.select_boxes(train), machine))
    lines = [*describe_data(inspection, plan), f"machine   {machine}", f"preset    {preset}"]
    return [*lines, *describe_duration(load_params(params_path), train, machine)]


def _plan_preset_roles(directory: Path, data: Data) -> tuple[Inspection, RolePlan] | None:
    """Return the roles in a benchmark preset's `data`, or None unless the data set has its domains and classes."""
    try:
        inspection = inspect_project(directory, data, tolerant=False)
    except HaloclineError:
        return None
    plan = RolePlan()
    for role in ROLES:
        names = list(getattr(data, role))
        plan.assign_role(role, names, inspection.select_images(names), "as the preset says")
    if inspection.select_boxes(plan.images["train"]).label.nunique() < len(inspection.classes):
        return None
    return inspection, plan


def _check_labels(inspection: Inspection, plan: RolePlan) -> None:
    for role in ("train", "val", "test"):
        unlabelled = plan.images[role].path[~plan.images[role].labelled]
        if len(unlabelled):
            raise HaloclineError(
                f"{len(unlabelled):,} of the images for {role} have no labels, such as "
                f"{inspection.root / unlabelled.iloc[0]}. Add their label files, or take the images off their list."
            )
    if inspection.select_boxes(plan.images["train"]).empty:
        raise HaloclineError(f"{', '.join(plan.domains['train'])} has no usable box. `halocline inspect` says why.")


def _add_to_gitignore(directory: Path, relative_path: str) -> None:
    pattern = re.sub(r"([\\*?\[ ])", r"\\\1", relative_path)
    with (directory / ".gitignore").open("a", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f"/{pattern}/\n")
