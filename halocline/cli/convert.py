"""`halocline convert`."""

from pathlib import Path
from typing import Annotated

import typer

SOURCE_HELP = "A data set's directory, a directory inside one, a label file or a project."
FORMAT_HELP = "coco, yolo, voc, cvat, viame, label-studio, csv, or a plug-in's format."
DOMAIN_HELP = "Convert only this domain. May be repeated."
UNLABELLED_HELP = "An image without labels, beside labelled ones, has no objects."


def convert(
    source: Annotated[Path, typer.Argument(help=SOURCE_HELP)],
    format_name: Annotated[str, typer.Option("--to", metavar="FORMAT", help=FORMAT_HELP)],
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty directory.")],
    domains: Annotated[list[str] | None, typer.Option("--domain", metavar="NAME", help=DOMAIN_HELP)] = None,
    unlabelled_as_empty: Annotated[bool, typer.Option("--unlabelled-as-empty", help=UNLABELLED_HELP)] = False,
) -> None:
    """Write a data set in another label format, with copies of its images."""
    from halocline.data.conversion import convert_dataset
    from halocline.runtime.signals import exit_on_signals

    exit_on_signals()
    summary = convert_dataset(source, format_name.lower(), output_directory, domains or (), unlabelled_as_empty)
    for subset in summary.subsets:
        box_count = sum(len(image.boxes) for image in subset.images)
        typer.echo(f"{subset.name}: {len(subset.images):,} images, {box_count:,} boxes")
    for note in summary.notes:
        typer.echo(f"Note: {note}")
    typer.echo(f"Wrote {output_directory}")
