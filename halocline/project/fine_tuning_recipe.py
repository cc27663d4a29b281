"""The parameters of a fine-tuning run, derived from those of the project's full training."""

import math
from typing import Any

from halocline.config.schema import Params
from halocline.methods.standalone import select_standalone_method

STEP_DIVISOR = 10
MIN_STEPS = 100
LR_FACTOR = 0.3
WARMUP_FRACTION = 0.1


def build_fine_tuning_values(params: Params, parent_steps: int) -> dict[str, Any]:
    """Return nested values for params.yaml. A project that already fine-tunes keeps its schedule.

    DSP's style stages and the labeller would run again on the new data and take longer than the fine-tuning, so the
    method and the extras that require them are removed. Fixed thresholds belong to the parent, so they are reset.
    """
    values: dict[str, Any] = select_standalone_method(params) | {
        "train": {},
        "evaluate": {"score_threshold": None, "class_thresholds": []},
    }
    if not params.train.init_from:
        steps = min(parent_steps, max(MIN_STEPS, math.ceil(parent_steps / STEP_DIVISOR)))
        lr = float(f"{LR_FACTOR * params.train.lr:.3g}")
        values["train"] = {"steps": steps, "lr": lr, "warmup_steps": int(WARMUP_FRACTION * steps)}
    return values
