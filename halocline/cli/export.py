"""`halocline export`."""

from pathlib import Path
from typing import Annotated

import typer

from halocline.errors import HaloclineError


def export(
    model: Annotated[Path, typer.Argument(help="A model file, such as models/detector.safetensors.")],
    out: Annotated[Path, typer.Option(help="The file to write, ending in .onnx or .safetensors.")],
    threshold: Annotated[float | None, typer.Option(help="The lowest score kept. [default: the model's]")] = None,
    capped: Annotated[
        bool, typer.Option("--capped", help="Add an output that is true if boxes may be missing.")
    ] = False,
) -> None:
    """Write a model as one ONNX file that takes an image of any size, or as a model file that needs no torch."""
    suffix = out.suffix.lower()
    if suffix not in (".onnx", ".safetensors") or out.is_dir() or out.resolve() == model.resolve():
        raise HaloclineError(f"--out is {out}. Give a file, other than the model, that ends in .onnx or .safetensors.")
    if suffix == ".safetensors" and out.exists():
        raise HaloclineError(f"{out} exists, and may be another model. Remove it, or change --out.")
    if suffix == ".safetensors" and (threshold is not None or capped):
        raise HaloclineError("--threshold and --capped apply only to an .onnx file. Leave them out.")
    from halocline.inference.export.writer import write_compiled_model, write_onnx
    from halocline.inference.thresholds import format_thresholds

    if suffix == ".safetensors":
        write_compiled_model(model, out)
        description = "It runs without torch."
    else:
        thresholds = write_onnx(model, out, threshold, capped)
        description = f"Lowest score kept: {format_thresholds(list(thresholds), list(thresholds.values()))}."
    print(f"ONNX and torch agree on generated images. Wrote {out} ({out.stat().st_size / 1e6:.0f} MB). {description}")
