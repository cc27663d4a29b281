"""`halocline sample`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from halocline.errors import HaloclineError


class Strategy(StrEnum):
    even = "even"
    random = "random"
    uncertain = "uncertain"


def sample(
    model: Annotated[Path, typer.Argument(help="The model file that draws the draft boxes.")],
    inputs: Annotated[list[Path], typer.Argument(help="Images, videos, and directories of them.", readable=False)],
    count: Annotated[int, typer.Option(min=1, help="The number of frames, over all inputs.")],
    out: Annotated[Path, typer.Option(help="A new or empty directory.")],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="Any format that `halocline convert` writes.")] = "cvat",
    strategy: Annotated[
        Strategy, typer.Option(help="uncertain takes the frame with the least certain detections from each interval.")
    ] = Strategy.even,
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score of a draft box. [default: the model's]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of --strategy random.")] = 0,
) -> None:
    """Select frames to label, and write them with draft boxes."""
    from halocline.counting.inputs import InputFinder
    from halocline.formats.drafts import CONFIRMATION_FIX
    from halocline.formats.writers.dataset import get_writer_class
    from halocline.formats.writers.output_directory import check_output_directory

    get_writer_class(to)
    check_output_directory(out)
    finder = InputFinder(inputs, out)

    # These import torch, which an error in the arguments should not have to wait for.
    from halocline.inference.predictor import Predictor
    from halocline.sampling.frames import FrameSampler
    from halocline.sampling.output import write_drafts, write_review_results

    predictor = Predictor(model, threshold, None, False)
    sampler = FrameSampler(predictor, finder.records)
    frames = sampler.select_frames(count, strategy.value, seed)
    problems = "\n".join(dict.fromkeys(sampler.problems))
    if not frames:
        raise HaloclineError(f"None of the inputs could be read, so nothing was written.\n{problems}")
    write_review_results(predictor, model, write_drafts(frames, predictor.classes, to, out), out)
    if len(frames) < count:
        print(f"--count is {count:,}, but the inputs have only {len(frames):,} readable frames.")
    box_count = sum(len(frame.boxes) for frame in frames)
    print(f"Wrote {len(frames):,} frames with {box_count:,} draft boxes to {out}, as {to}.")
    print(f"Drafts are not read as labels. {CONFIRMATION_FIX}.")
    print(f"Then run `halocline finetune {out}` in the project.")
    if problems:
        raise HaloclineError(f"These inputs could not be read in full; the frames come from the rest.\n{problems}")
