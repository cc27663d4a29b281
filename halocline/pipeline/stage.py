"""What a stage script uses: the paths in dvc.yaml, and `run`."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.pipeline.console import configure_console
from halocline.pipeline.inputs import TABLES, StageInputs
from halocline.pipeline.outputs import guard_outputs, translate_os_errors, write_empty_outputs
from halocline.runtime import launch, signals
from halocline.runtime.allocator import configure_allocator

CLASSES = TABLES / "classes.json"
ADAPT_HASH = TABLES / "adapt.sha256"
VIEWS = Path("data/scg/views.parquet")
STYLE_STATS = Path("data/style_stats.parquet")
BASES = Path("data/base_domains/bases.parquet")
DECODER = Path("models/decoder.safetensors")
PAIRS = Path("data/stylize/pairs.h5")
CLASSIFIER = Path("models/domain_classifier.safetensors")
DOMAIN_LABELS = Path("data/domain_labels.parquet")
LABELLER = Path("models/labeller.safetensors")
ADAPT_LABELS = Path("data/adapt_labels.parquet")
WEIGHTS = Path("models/weights.safetensors")
MODEL = Path("models/detector.safetensors")
DETECTIONS = Path("data/detections")
METRICS = Path("metrics")
SHEET = "sheet.png"

_current_inputs: ContextVar[StageInputs] = ContextVar("current_inputs")


def run(name: str, main: Callable[[Params], None], distributed: bool = False) -> None:
    """Call `main` with the parameters that dvc.yaml declares for the stage `name`, and exit on a HaloclineError.

    The stage fails if a declared parameter or dependency changes while it runs. With `distributed`, `main` runs in as
    many processes as the environment specifies, of which only the main process may write.
    """
    configure_allocator()
    configure_console(line_buffering=True)
    _install_signal_handlers()
    try:
        inputs = StageInputs(name)
        if distributed and launch.needs_distributed_launch() and not inputs.is_skipped:
            return launch.launch_distributed(f"stages.{name}")
        _current_inputs.set(inputs)
        with translate_os_errors(inputs.stage.outputs), ExitStack() as stack:
            is_main_process = True
            if distributed and launch.is_under_torchrun():
                from halocline.runtime import distributed as process_group

                stack.enter_context(process_group.init_process_group())
                is_main_process = process_group.is_main_process()
            if is_main_process:
                stack.enter_context(guard_outputs(inputs.stage))
                stack.enter_context(inputs.monitor())
            if inputs.is_skipped:
                write_empty_outputs(inputs.stage.outputs)
            else:
                main(inputs.select_params())
    except HaloclineError as error:
        sys.exit(f"Error in {name}: {error}")
    finally:
        signals.ignore_signals_at_exit()


def get_inputs() -> StageInputs:
    """Return the inputs of the running stage."""
    return _current_inputs.get()


def write_metrics(name: str, values: Mapping[str, Any]) -> None:
    """Write metrics/`name`.json, with top-level floats rounded to three decimals."""
    rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in values.items()}
    write_atomic(METRICS / f"{name}.json", json.dumps(rounded, indent=2, allow_nan=False).encode() + b"\n")


def _install_signal_handlers() -> None:
    signals.exit_on_signals()
    if launch.PARENT_PID_VARIABLE in os.environ:  # torchrun's processes have their own sessions, which a kill misses.
        signals.exit_with_parent(int(os.environ[launch.PARENT_PID_VARIABLE]))
    elif "DVC_STAGE" in os.environ:
        signals.exit_with_dvc()
