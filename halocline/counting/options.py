"""The command-line options that `predict` and `count` share. This module imports quickly, for `--help`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class DrawChoice(StrEnum):
    key = "key"
    all = "all"
    none = "none"


class ExportChoice(StrEnum):
    viame = "viame"
    megadetector = "megadetector"


DeploymentsOption = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="Assigns files to deployments, with site and analysis period.")
]
RawOption = Annotated[
    bool, typer.Option("--raw", help="Count every box at the threshold, including nested boxes and flickers.")
]
ExportOption = Annotated[list[ExportChoice] | None, typer.Option(help="Also write this format. May be repeated.")]
