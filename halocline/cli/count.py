"""`halocline count`."""

from pathlib import Path
from typing import Annotated

import typer

from halocline.counting.options import DeploymentsOption, DrawChoice, ExportOption, RawOption


def count(
    results: Annotated[Path, typer.Argument(help="The --out directory of `halocline predict`.")],
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score that counts. [default: that of predict]")
    ] = None,
    deployments: DeploymentsOption = None,
    raw: RawOption = False,
    export: ExportOption = None,
    draw: Annotated[
        DrawChoice | None, typer.Option(help="Update drawn/, as predict does. [default: leave it alone]")
    ] = None,
) -> None:
    """Rewrite the tables of a results directory from its stored detections, with no inference."""
    from halocline.counting.deployments_file import read_assignments
    from halocline.counting.recount import recount_directory

    manifest, summary = recount_directory(
        results,
        threshold,
        raw,
        read_assignments(deployments) if deployments else None,
        [choice.value for choice in export or ()],
        draw.value if draw else None,
    )
    print("\n".join(summary.format_lines(manifest)))
    if summary.problem_count:
        print(f"{summary.problem_count:,} of the inputs are not analysed in full. See {results / 'problems.csv'}.")
    predict_thresholds = set(manifest.class_thresholds or [manifest.threshold])
    if draw is None and threshold is not None and {threshold} != predict_thresholds and (results / "drawn").is_dir():
        print("The pictures in drawn/ were not redrawn at this threshold. `--draw key` updates them.")
    print(f"Results are in {results}.")
