"""`halocline init`."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

import typer


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The project's directory.")],
    data: Annotated[Path | None, typer.Option(help="Your images and labels. Without it, generated scenes.")] = None,
    preset: Annotated[str | None, typer.Option(help="A preset that overrides the choices.")] = None,
    test_by_style: Annotated[
        bool, typer.Option("--test-by-style", help="Test on the images whose colours differ most from the rest.")
    ] = False,
) -> None:
    """Make a git and DVC project that is ready for `dvc repro`."""
    from halocline.project.create import create_project

    lines = create_project(directory, data, preset, test_by_style)
    steps = [f"cd {shlex.quote(str(directory))}", "dvc repro"]
    # The stages run whichever `python` is first on the PATH.
    scripts = Path(sysconfig.get_path("scripts"))
    if Path(shutil.which("python") or "").parent != scripts:
        steps.insert(0, f'export PATH={shlex.quote(str(scripts))}{os.pathsep}"$PATH"')
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(*lines, sep="\n")
    print(f"\nMade {directory}. Change any of this in its params.yaml. To train:", *steps, sep="\n  ")
