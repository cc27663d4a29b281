"""The processor time of a training step, for each method that needs no earlier stage."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.registry import register_benchmark
from benchmarks.synthetic_dataset import write_dataset
from benchmarks.trials import read_training_data, train_in_process
from halocline.config.methods import METHODS
from halocline.config.schema import Params
from halocline.runtime.allocator import configure_allocator

STEP_COUNT = 8
WARMUP_STEP_COUNT = 2


@register_benchmark("method_cost")
def measure_method_cost(directory: Path) -> Iterator[list[str]]:
    """The default detector at 384×288, four images a step. Run it with HALOCLINE_DEVICE=cpu and OMP_NUM_THREADS=1"""
    configure_allocator()
    write_dataset(directory, (384, 288), {"first": 4, "second": 4, "target": 4})
    data = {"root": str(directory), "train": ["first", "second"], "adapt": ["target"]}
    shared_values = {"data": data, "scg": {"enabled": False}}
    cases: dict[str, dict[str, Any]] = {name: {"method": name} for name in METHODS if name != "dsp"}
    cases["swda swda.context=true"] = {"method": "swda", "swda": {"context": True}}
    yield ["method", "processor seconds a step (median)", "× deepall"]
    times: list[float] = []
    medians = []
    with register_optimizer_step_post_hook(lambda *_: times.append(time.process_time())):
        for name, values in cases.items():
            params = Params.model_validate(shared_values | values | {"train": {"steps": STEP_COUNT}})
            times.clear()
            train_in_process(params, read_training_data(params))
            medians.append(np.median(np.diff(times[WARMUP_STEP_COUNT - 1 :])))
            yield [name, f"{medians[-1]:.3f}", f"{medians[-1] / medians[0]:.2f}"]
