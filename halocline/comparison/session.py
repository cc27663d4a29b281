"""Run a comparison, printing and saving each result as it arrives."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from textwrap import indent

from halocline.comparison.experiments import open_runner
from halocline.comparison.output_directory import OutputDirectory
from halocline.comparison.rows import Row
from halocline.comparison.runs import Run


def run_grid(rows: Sequence[Row], seeds: Sequence[int], job_count: int, output: OutputDirectory) -> list[Run]:
    """Return a run for each row and seed, after executing those that no experiment has completed.

    SIGINT or SIGTERM stops the running experiments, and exits with status 130.
    """
    with _exit_on_interrupt(), open_runner() as runner:
        runs = runner.planner.plan_runs(rows, seeds)
        pending = [run for run in runs if run.summary is None]
        print_status(
            f"{len(runs)} runs: {len(runs) - len(pending)} already done, {len(pending)} to run. "
            f"Logs are in {output.log_directory}."
        )
        for run in runs:
            if run.summary is not None:
                print_status(describe_run(run))
        with closing(runner.execute_runs(pending, job_count, output)) as finished_runs:
            for finished_count, run in enumerate(finished_runs, 1):
                print_status(f"[{finished_count}/{len(pending)}] {describe_run(run)}")
                if run.summary is not None:
                    _save_runs(runs, output)
    return runs


@contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print_status("Interrupted. The finished experiments are kept, and the same command runs the rest.")
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def save_tables(
    rows: Sequence[Row], runs: Sequence[Run], output: OutputDirectory, text_encoding: str = "utf-8"
) -> dict[str, str]:
    """Write the tables of `runs`, of which at least one succeeded, and return them by format name.

    The `text` format is not written, and has only characters that `text_encoding` can represent.
    """
    from halocline.comparison import rendering
    from halocline.comparison.statistics import aggregate_seeds, collect_scores
    from halocline.comparison.tables import build_notes, build_tables

    _save_runs(runs, output)
    statistics = aggregate_seeds(collect_scores(runs), rows[0].label)
    tables = build_tables(rows, statistics)
    notes = build_notes(rows, runs, statistics)
    texts = {
        "text": rendering.render_text(tables, notes, text_encoding),
        "markdown": rendering.render_markdown(tables, notes),
        "latex": rendering.render_latex(tables, notes),
        "csv": rendering.render_csv(statistics),
    }
    for format_name, suffix in {"markdown": "md", "latex": "tex", "csv": "csv"}.items():
        output.write_text(f"table.{suffix}", texts[format_name])
    return texts


def describe_run(run: Run) -> str:
    title = f"{run.row.label}, seed {run.seed}"
    if run.summary is None:
        return f"{title} FAILED:\n{indent(run.error or '', '    ')}"
    domains = ", ".join(f"{name} {scores['map50']:.2f}" for name, scores in run.summary["domains"].items())
    duration = "already done" if run.seconds is None else f"{run.seconds:.0f} s"
    return f"{title}: mAP50 {run.summary['map50']:.2f} ({domains}), {duration}, experiment {run.name}"


def print_status(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _save_runs(runs: Sequence[Run], output: OutputDirectory) -> None:
    # Imported here so that pandas and scipy do not delay the start of the first experiments.
    from halocline.comparison.rendering import render_csv
    from halocline.comparison.statistics import collect_scores

    output.write_text("runs.csv", render_csv(collect_scores(runs)))
