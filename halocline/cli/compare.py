"""`halocline compare`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from halocline.errors import HaloclineError

ROWS_HELP = (
    "Each is a method, oracle or a preset, then any key=value settings of its own: deepall 'dsp scg.enabled=false'. "
    "The others are tested against the first. Without one, params.yaml is the row."
)


class TableFormat(StrEnum):
    text = "text"
    markdown = "markdown"
    csv = "csv"
    latex = "latex"


def compare(
    rows: Annotated[list[str] | None, typer.Argument(help=ROWS_HELP, show_default=False)] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set-param", "-S", metavar="KEY=VALUE", help="Set this in every row.")
    ] = None,
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=A,B,C", help="Repeat each row for each value.")] = None,
    seeds: Annotated[str, typer.Option(metavar="A,B,C", help="The seeds to run each row with.")] = "0,1,2",
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="How many experiments run at once.")] = 1,
    table_format: Annotated[TableFormat, typer.Option("--format", help="How to print the table.")] = TableFormat.text,
    out: Annotated[Path, typer.Option(help="The directory for tables, runs.csv and logs.")] = Path("metrics/compare"),
) -> None:
    """Run methods × seeds as DVC experiments, and print one table with mean and spread."""
    from halocline.comparison.output_directory import OutputDirectory
    from halocline.comparison.rows import build_rows, parse_seeds
    from halocline.comparison.session import describe_run, print_status, run_grid, save_tables

    table_rows = build_rows(Path("params.yaml"), rows or [], settings or [], vary or [])
    seed_values = parse_seeds(seeds)
    output = OutputDirectory(out, print_status)
    runs = run_grid(table_rows, seed_values, jobs, output)
    failed_runs = [run for run in runs if run.error]
    if len(failed_runs) < len(runs):
        text = save_tables(table_rows, runs, output, sys.stdout.encoding or "utf-8")[table_format]
        # The other formats are file contents, so they are UTF-8 whatever the terminal's encoding.
        typer.echo(text if table_format == TableFormat.text else text.encode(errors="backslashreplace"), nl=False)
    if failed_runs:
        names = "".join(f"\n  {run.row.label}, seed {run.seed}" for run in failed_runs)
        raise HaloclineError(
            f"{len(failed_runs)} of {len(runs)} runs failed. Any others are kept, and the same command retries these:"
            f"{names}\n{describe_run(failed_runs[0])}"
        )
