"""`halocline predict`."""

from pathlib import Path
from typing import Annotated

import typer

from halocline.counting.options import DeploymentsOption, DrawChoice, ExportOption, RawOption
from halocline.errors import HaloclineError

MAX_LISTED_SUFFIXES = 5


def predict(
    model: Annotated[Path, typer.Argument(help="A model file, such as models/detector.safetensors.")],
    inputs: Annotated[list[Path], typer.Argument(help="Images, videos, and directories of them.", readable=False)],
    out: Annotated[
        Path, typer.Option(help="The results directory. Inputs that it already has are not analysed again.")
    ],
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score that counts. [default: the model's]")
    ] = None,
    tile: Annotated[int | None, typer.Option(help="Also detect in tiles of this size, in pixels.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Analyse one video frame in this many.")] = 1,
    fps: Annotated[float | None, typer.Option(help="Analyse about this many frames per second of each video.")] = None,
    draw: Annotated[
        DrawChoice, typer.Option(help="key draws every image, and of a video its MaxN frames.")
    ] = DrawChoice.key,
    fp32: Annotated[bool, typer.Option("--fp32", help="Use fp32 even on hardware that has bf16.")] = False,
    deployments: DeploymentsOption = None,
    raw: RawOption = False,
    export: ExportOption = None,
) -> None:
    """Find and count objects in images and videos."""
    from halocline.counting.deployments_file import read_assignments
    from halocline.counting.inputs import InputFinder
    from halocline.counting.results_directory import check_output_directory
    from halocline.media.frame_step import check_frame_options

    check_frame_options(every, fps)
    check_output_directory(out)
    assignments = read_assignments(deployments) if deployments else []
    finder = InputFinder(inputs, out)

    # These are slow to import, which an error in the arguments should not have to wait for.
    from halocline.counting.prediction_run import build_manifest, predict_shared
    from halocline.inference.predictor import Predictor
    from halocline.runtime.allocator import configure_allocator

    configure_allocator()
    predictor = Predictor(model, threshold, tile, fp32)
    manifest = build_manifest(predictor, model, finder.records, every, raw, fps)
    manifest.assignments = assignments
    manifest.export_formats = sorted({choice.value for choice in export or ()})
    try:
        summary = predict_shared(predictor, manifest, out, draw.value, keep_assignments=deployments is None)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command continues with the inputs that are not finished.", err=True)
        raise
    if summary is None:
        print(f"Another process has written the results to {out}.")
        return

    print("\n".join(summary.format_lines(manifest)))
    if predictor.calibration is None:
        print("This model is not calibrated, so styles were not checked. models/detector.safetensors is.")
    if skipped := finder.skipped_suffixes:
        listed = ", ".join(f"{count:,} {suffix!r}" for suffix, count in skipped.most_common(MAX_LISTED_SUFFIXES))
        ellipsis = ", …" if len(skipped) > MAX_LISTED_SUFFIXES else ""
        print(f"Skipped, as not a type of image or video that Halocline reads: {listed}{ellipsis}.")
    print(f"Results are in {out}.")
    if summary.problem_count:
        raise HaloclineError(
            f"{summary.problem_count:,} of the inputs could not be read in full; the rest are done. "
            f"See {out / 'problems.csv'}."
        )
