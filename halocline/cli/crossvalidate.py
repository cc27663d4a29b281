"""`halocline crossvalidate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from halocline.errors import HaloclineError


def crossvalidate(
    sites: Annotated[
        list[str] | None, typer.Argument(help="The domains to hold out in turn. [default: all of data.train]")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set-param", "-S", metavar="KEY=VALUE", help="Set this in every fold.")
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="A,B,C", help="The seeds to run each fold with.")] = "0",
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="How many experiments run at once.")] = 1,
    apply: Annotated[bool, typer.Option("--apply", help="Write the selected thresholds to params.yaml.")] = False,
    out: Annotated[Path, typer.Option(help="The directory for tables, chart and logs.")] = Path(
        "metrics/crossvalidate"
    ),
) -> None:
    """Hold out each training site in turn, to forecast the error at a new site and select thresholds for counting."""
    from halocline.comparison import fold_tables, rendering
    from halocline.comparison.cross_validation import build_fold_rows, read_fold_results
    from halocline.comparison.output_directory import OutputDirectory
    from halocline.comparison.rows import parse_seeds
    from halocline.comparison.session import describe_run, print_status, run_grid
    from halocline.config.presets import write_values
    from halocline.evaluation.count_error import select_thresholds
    from halocline.inference.thresholds import format_thresholds

    params_path = Path("params.yaml")
    rows = build_fold_rows(params_path, sites or [], settings or [])
    seed_values = parse_seeds(seeds)
    output = OutputDirectory(out, print_status)
    runs = run_grid(rows, seed_values, jobs, output)
    if failed_runs := [run for run in runs if run.error]:
        raise HaloclineError(
            f"{len(failed_runs)} of {len(runs)} folds failed. Any others are kept, and the same command retries these."
            f"\n{describe_run(failed_runs[0])}"
        )
    results, classes = read_fold_results(runs)
    threshold, class_thresholds = select_thresholds([result.counts for result in results])
    pairs = [[name, value] for name, value in zip(classes, class_thresholds, strict=True) if value != threshold]
    folds = fold_tables.tabulate_folds(results)
    table, notes = fold_tables.build_fold_table(folds)
    notes.append(f"Over all sites, the threshold with the lowest count error is {threshold}.")
    if pairs:
        notes.append(f"By class, it is {format_thresholds(classes, class_thresholds)}.")
    output.write_text("folds.csv", rendering.render_csv(folds))
    output.write_text("table.md", rendering.render_markdown([table], notes))
    output.write_text("count_bias.svg", fold_tables.plot_count_bias(results, threshold))
    print(rendering.render_text([table], notes, sys.stdout.encoding or "utf-8"), end="")
    if apply:
        write_values(params_path, {"evaluate": {"score_threshold": threshold, "class_thresholds": pairs}})
        print("Set the thresholds in params.yaml. Run `dvc repro` for a model of all sites with them.")
    else:
        print("Add --apply to use it. No fold runs again.")
