"""`python regression_timer.py STEPS MODEL IMAGE_DIRECTORY`, in a project: print seconds per step and image as JSON.

It runs under any release of Halocline, so it uses only the train stage and `halocline.load`.
"""

import json
import runpy
import sys
from pathlib import Path
from time import perf_counter, process_time

from torch.optim.optimizer import register_optimizer_step_post_hook

WARMUP_FRACTION = 0.25


def read_clocks() -> dict[str, float]:
    return {"wall clock": perf_counter(), "CPU": process_time()}


def main(steps: int, model_path: Path, image_directory: Path) -> None:
    sys.path.insert(0, "")  # as `python -m stages.train` does
    import halocline

    readings = []
    register_optimizer_step_post_hook(lambda *_: readings.append(read_clocks()))
    runpy.run_module("stages.train", run_name="__main__")
    if len(readings) != steps:
        sys.exit(f"Expected {steps} optimiser steps, but counted {len(readings)}.")
    intervals = {"training step": (readings[int(WARMUP_FRACTION * steps)], readings[-1])}
    counts = {"training step": steps - 1 - int(WARMUP_FRACTION * steps)}

    predictor = halocline.load(model_path)
    paths = sorted(image_directory.glob("*.jpg"))
    predictor(paths)
    start = read_clocks()
    predictor(paths)
    intervals["detection per image"] = start, read_clocks()
    counts["detection per image"] = len(paths)
    seconds = {
        f"{task}, {clock}": (last[clock] - first[clock]) / counts[task]
        for task, (first, last) in intervals.items()
        for clock in first
    }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
