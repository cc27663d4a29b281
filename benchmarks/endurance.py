"""Memory over a long run, and what checkpoints cost."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any
from unittest.mock import patch

from benchmarks.registry import register_benchmark
from benchmarks.scratch import Project

SAMPLED_TENTHS = (2, 4, 6, 8, 10)
PROFILE_COMMAND = "from benchmarks.endurance import profile_training; profile_training()"


@register_benchmark("endurance")
def measure_endurance(directory: Path, steps: int = 5000) -> Iterator[list[str]]:
    """The default training, one image a step: memory at each fifth of the run, and checkpoints' share of its time"""
    train = {"steps": steps, "batch_size": 1}
    project = Project.create(directory, decoder={"steps": 5}, domain_classifier={"steps": 20}, train=train)
    project.run("dvc", "repro", "domain_labels")
    yield ["steps", "seconds", "memory (MB)", "GPU memory (MB)", "checkpoints", "loop blocked", "writer's CPU"]
    measurements = json.loads(project.run("python", "-c", PROFILE_COMMAND).output.splitlines()[-1])
    memory = [", ".join(f"{size / 2**20:.0f}" for size in measurements[name]) or "–" for name in ("memory", "gpu")]
    shares = [f"{sum(measurements[name]) / measurements['seconds']:.2%}" for name in ("blocking", "writing")]
    yield [f"{steps:,}", f"{measurements['seconds']:.1f}", *memory, str(len(measurements["writing"])), *shares]


def profile_training() -> None:
    """Run the train stage, and print as JSON its memory and the time of checkpointing in the loop and in the writer."""
    import psutil
    import torch

    from halocline.pipeline import stage
    from halocline.training.checkpoint import CheckpointManager
    from halocline.training.snapshot import Snapshot
    from stages import train

    measurements: dict[str, Any] = {"memory": [], "gpu": [], "blocking": [], "writing": []}
    timestamps: list[float] = []

    def wrap_with_timer(function: Callable[..., None], clock: Callable[[], float], name: str) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            start = clock()
            function(*arguments)
            measurements[name].append(clock() - start)

        return call

    blocking = wrap_with_timer(CheckpointManager.after_step, perf_counter, "blocking")

    def after_step(checkpoints: CheckpointManager, state: Any, step: int, steps: int, signals: list[int]) -> None:
        blocking(checkpoints, state, step, steps, signals)
        if step in (1, steps):
            timestamps.append(perf_counter())
        if step in (steps * tenth // 10 for tenth in SAMPLED_TENTHS):
            measurements["memory"].append(psutil.Process().memory_info().rss)
            if torch.cuda.is_initialized():
                measurements["gpu"].append(torch.cuda.memory_reserved())

    writing = wrap_with_timer(Snapshot.write, thread_time, "writing")
    with patch.object(CheckpointManager, "after_step", after_step), patch.object(Snapshot, "write", writing):
        stage.run("train", train.main)
    print(json.dumps(measurements | {"seconds": timestamps[-1] - timestamps[0]}))
