"""`halocline inspect`."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from halocline.errors import HaloclineError


def inspect(
    path: Annotated[Path, typer.Argument(help="The directory of a data set or a project, or a model file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    boxes: Annotated[bool, typer.Option("--boxes", help="Print every box as CSV.")] = False,
    sheet: Annotated[Path | None, typer.Option(help="Draw the labelled samples in this .jpg or .png file.")] = None,
) -> None:
    """List the domains, classes, problems and duplicates of a data set, or the provenance of a model."""
    if path.suffix.lower() == ".safetensors" and not path.is_dir():
        if boxes or sheet:
            raise HaloclineError("--boxes and --sheet need a data set. Omit them for a model file.")
        return _print_model(path, as_json)

    import json

    from halocline.config.data import DEMO_ROOT
    from halocline.config.loading import load_params
    from halocline.config.plugins import is_project_directory
    from halocline.data.inspection.findings import summarise_inspection
    from halocline.data.inspection.inspection import inspect_directory, inspect_project
    from halocline.data.inspection.samples import write_default_sample_sheet, write_sample_sheet
    from halocline.data.inspection.text import format_findings, write_boxes

    if as_json and boxes:
        raise HaloclineError("--json and --boxes both write to standard output. Give one of them.")
    is_project = is_project_directory(path)
    data = load_params(path / "params.yaml").data if is_project else None
    roots = [path / data.root, path / data.target_root] if data else [path]
    if data and data.root == DEMO_ROOT and not roots[0].is_dir():
        raise HaloclineError(f"{roots[0]} has not been generated yet. Run `dvc repro prepare` in the project first.")
    if sheet:
        _check_sheet_path(sheet, roots)
    inspection = inspect_project(path, data) if data else inspect_directory(path)

    # CSV is data, so it is UTF-8 whatever the locale. Other text is escaped where the terminal's encoding requires.
    sys.stdout.reconfigure(encoding="utf-8" if boxes else None, errors="backslashreplace")  # type: ignore[union-attr]
    if boxes:
        write_boxes(inspection, sys.stdout)
        if inspection.problems:
            print(f"Problems: {len(inspection.problems):,}. Run this without --boxes to list them.", file=sys.stderr)
    elif as_json:
        print(json.dumps(summarise_inspection(inspection), indent=2))
    else:
        print("\n".join(format_findings(summarise_inspection(inspection))))

    is_text = not (as_json or boxes)
    if inspection.images.empty or not (sheet or is_text):
        return
    try:
        if sheet:
            write_sample_sheet(inspection, sheet)
        else:
            directory = _choose_sheet_directory(path / "metrics" if is_project else Path.cwd(), roots)
            sheet = write_default_sample_sheet(inspection, directory)
    except OSError as error:
        cause = f"Cannot write {sheet or 'the sample sheet'}: {error.strerror}"
        raise HaloclineError(f"{cause}. Give --sheet another file.") from error
    print(f"\nSamples: {sheet}", file=sys.stdout if is_text else sys.stderr)


def _print_model(path: Path, as_json: bool) -> None:
    import json

    from halocline.io.hashing import hash_file
    from halocline.modeling.description import describe_model
    from halocline.modeling.metadata import read_model_metadata

    metadata = read_model_metadata(path)
    sha256 = hash_file(path)
    if as_json:
        print(json.dumps({"sha256": sha256, **metadata.model_dump()}, indent=2))
    else:
        print("\n".join(describe_model(metadata, sha256)))


def _is_in_data_set(path: Path, roots: list[Path]) -> bool:
    return any(path.resolve().is_relative_to(root.resolve()) for root in roots)


def _check_sheet_path(sheet: Path, roots: list[Path]) -> None:
    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise HaloclineError(f"--sheet: {sheet} must end in .jpg or .png.")
    if _is_in_data_set(sheet, roots):
        raise HaloclineError(
            f"--sheet: {sheet} is inside the data set, where it would count as data. Put it elsewhere."
        )


def _choose_sheet_directory(preferred: Path, roots: list[Path]) -> Path:
    """Return `preferred`, or a new temporary directory if it is read-only or in the data set."""
    if os.access(preferred, os.W_OK) and not _is_in_data_set(preferred, roots):
        return preferred
    return Path(tempfile.mkdtemp(prefix="halocline-"))
