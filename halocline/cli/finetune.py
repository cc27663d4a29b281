"""`halocline finetune`."""

from pathlib import Path
from typing import Annotated

import typer


def finetune(
    directory: Annotated[Path, typer.Argument(help="A directory of labelled images, in any supported format.")],
    model: Annotated[Path, typer.Option(help="The model to start from.")] = Path("models/detector.safetensors"),
) -> None:
    """Add a labelled directory to this project, and set up `dvc repro` to fine-tune the model."""
    from halocline.project.site_addition import add_site

    print(*add_site(directory, model), "Run `dvc repro` to fine-tune.", sep="\n")
