"""Two gloo processes on loopback, and gradient accumulation."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from signal import SIGKILL, SIGTERM

import psutil
import pytest
import torch
from torch import nn

from benchmarks.scratch import ROOT
from halocline.config import schema
from halocline.config.methods import METHODS
from halocline.errors import HaloclineError
from halocline.methods.component import Component, LossOutput
from halocline.runtime import distributed, launch
from halocline.training.loop import LoopOptions, fit_detector
from halocline.training.run import check_batch_size
from halocline.training.sampler import StepSpec, select_micro_batches
from tests.helpers.components import EXTRAS, build_detector_and_components
from tests.helpers.processes import (
    SMALL_DETECTOR,
    TRAIN,
    ForkedProcess,
    call_after_update,
    create_small_project,
    list_checkpoints,
    read_outputs,
    run_process_pair,
    run_stage,
    run_training,
    signal_self,
    write_small_weights,
)
from tests.helpers.scenes import sample_batch

pytestmark = pytest.mark.integration

CPU = torch.device("cpu")
CASES = {name: {"method": name, "detector": SMALL_DETECTOR} for name in METHODS}
CASES["every extra"] = {"method": "meaa", "extras": EXTRAS, "detector": SMALL_DETECTOR}
# mmdet's losses for these two exchange numbers in their forward pass.
CASES |= {
    name: {"method": "deepall", "detector": SMALL_DETECTOR | {"architecture": name}} for name in ("atss", "rtmdet")
}


class BoxCounter(Component):
    """Its buffer accumulates the box count, which is also the gradient of its weight."""

    def __init__(self):
        super().__init__(None)
        self.weight = nn.Parameter(torch.zeros(1))
        self.register_buffer("box_count", torch.zeros(1))

    def compute_losses(self, batch, features):
        boxes = (batch.targets.labels >= 0).sum().float()
        self.box_count += boxes
        return LossOutput({"count": self.weight[0] * boxes}, {"boxes": boxes})


def flatten_state(model):
    return torch.cat([value.flatten().float() for value in model.state_dict().values()])


def fit_every_case():
    """The second process never sees a box."""
    with distributed.init_process_group():
        rank = distributed.get_rank()
        write_small_weights(directory := Path(str(rank)))
        for name, values in CASES.items():
            detector, components = build_detector_and_components(directory, steps=2, **values)
            counter = BoxCounter()
            model = nn.ModuleList([detector, *components, counter])
            states = []
            counter.after_step = partial(lambda model, states, _: states.append(flatten_state(model)), model, states)
            before = flatten_state(detector)
            batches = [
                sample_batch((64 - 16 * rank, 64, 3 - 3 * rank, 0), progress=completed_steps / 2)
                for completed_steps in range(2)
            ]
            metrics = fit_detector(detector, model[1:], batches, 2, schema.Train(warmup_steps=0), CPU, "fp32")
            outputs = {
                "states": torch.stack(states),
                "max_change": (flatten_state(detector) - before).abs().max(),
                "box_count": counter.box_count,
            }
            torch.save(outputs | {"boxes": metrics["boxes"].tolist()}, directory / f"{name}.pt")


def test_two_processes_keep_equal_weights_for_every_method_though_one_sees_no_boxes(tmp_path):
    results = run_process_pair(tmp_path, [(fit_every_case,)])
    assert [result.status for result in results] == [0, 0], results
    for name in CASES:
        first, second = (torch.load(tmp_path / rank / f"{name}.pt") for rank in "01")
        assert torch.equal(first["states"], second["states"]), name
        assert first["max_change"] > 1e-4, name
        if name == "deepall":
            assert first["boxes"] == second["boxes"] == [1.5, 1.5]
            # Two averaged steps, then each process's unaveraged pass with the final weights.
            assert (first["box_count"], second["box_count"]) == (3 + 3, 3 + 0)


def test_accumulated_micro_batches_give_the_mean_gradient(tmp_path):
    write_small_weights(tmp_path)
    detector, _ = build_detector_and_components(tmp_path, **CASES["deepall"])
    counter = BoxCounter()
    batches = [sample_batch((64, 64, boxes, 0)) for boxes in (1, 5, 0)]
    settings = schema.Train(optimizer="sgd", lr=0.01, warmup_steps=0, clip_norm=None)
    metrics = fit_detector(detector, [counter], batches, 1, settings, CPU, "fp32", LoopOptions(accumulation_steps=3))
    assert (counter.weight.item(), metrics["boxes"].item()) == pytest.approx((-0.01 * 2, 2))


def test_micro_batches_partition_the_batch():
    step = StepSpec(0.5, list("abcdefgh"), list("ABCDEFGH"))
    micro_batches = [micro_batch for process in range(2) for micro_batch in select_micro_batches([step], process, 2, 2)]
    assert ["".join(micro_batch.source + micro_batch.target) for micro_batch in micro_batches] == [
        "abAB",
        "cdCD",
        "efEF",
        "ghGH",
    ]


def test_a_batch_size_that_does_not_split_evenly_is_refused():
    check_batch_size(6, world_size=2, accumulation_steps=3)
    with pytest.raises(HaloclineError, match=r"batch_size is 4.*6 equal micro-batches"):
        check_batch_size(4, world_size=2, accumulation_steps=3)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HALOCLINE_ADDRESS": "127.0.0.1"}, "HOST:PORT"),
        ({"HALOCLINE_MACHINE": "2"}, "from 0 to 1"),
        ({"HALOCLINE_MACHINES": "two"}, "non-negative integer"),
    ],
)
def test_wrong_settings_for_several_machines_are_named(monkeypatch, variables, message):
    for name, value in ({"HALOCLINE_MACHINES": "2"} | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(HaloclineError, match=message):
        launch.build_rendezvous_arguments()


def test_when_a_rank_dies_under_torchrun_the_job_ends_with_a_message_and_resumes(tmp_path):
    """It ends with the bytes of one process with two micro-batches per step."""
    uninterrupted, interrupted = (create_small_project(tmp_path / name, train={"steps": 40}).directory for name in "ab")
    variables = os.environ | {"HALOCLINE_PROCESSES": "2", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    options = {
        "cwd": interrupted,
        "env": variables,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    with subprocess.Popen([sys.executable, "-m", "stages.train"], **options) as job:
        try:
            while not list_checkpoints(interrupted, "*.checkpoint"):
                assert job.poll() is None, job.stdout.read()
                time.sleep(0.01)
            ranks = {child.environ().get("RANK"): child for child in psutil.Process(job.pid).children()}
            ranks["1"].kill()
            output = job.communicate(timeout=60)[0]
        finally:
            job.kill()
    assert job.returncode == 1
    assert "Process 1 was killed by SIGKILL. Rerun the same command to resume" in output
    assert "Traceback" not in output
    assert not ranks["0"].is_running()

    first, second = run_process_pair(interrupted, [TRAIN], [(call_after_update, 2, signal_self, SIGTERM), TRAIN])
    assert (first.status, second.status) == (128 + SIGTERM, 128 + SIGTERM)
    assert "Resuming after step" in first.output
    assert "Stopped, and saved" in first.output
    assert [result.status for result in run_process_pair(interrupted, [TRAIN])] == [0, 0]
    assert run_training(uninterrupted, HALOCLINE_ACCUMULATION="2").status == 0
    assert read_outputs(interrupted) == read_outputs(uninterrupted)
    assert list_checkpoints(interrupted) == []


def test_a_rank_does_not_wait_for_one_that_died_on_another_machine(tmp_path):
    """No torchrun is there to end it."""
    first, second = run_process_pair(
        create_small_project(tmp_path).directory, [(call_after_update, 2, signal_self, SIGKILL), TRAIN], [TRAIN]
    )
    assert (first.status, second.status) == (-SIGKILL, 1)
    assert "Process 1 lost its connection to another" in second.output
    assert "Traceback" not in second.output


def test_two_processes_score_as_one_does(tmp_path):
    """The images have three sizes, so one process gets two batches and the other one."""
    create_small_project(tmp_path, train={"steps": 40, "lr": 0.005})
    assert run_training(tmp_path).status == 0

    def collect_outputs():
        files = [tmp_path / "models/detector.safetensors", tmp_path / "metrics/summary.json"]
        outputs = {file: file.read_bytes() for file in [*files, *tmp_path.glob("data/detections/*")]}
        for file in outputs:
            file.unlink()
        return outputs

    # The validation images are training images, so `calibrate` trains folds, on the micro-batches of two processes.
    stages = (run_stage, "calibrate"), (run_stage, "evaluate")
    results = ForkedProcess(tmp_path, *stages, HALOCLINE_ACCUMULATION="2").wait()
    assert results.status == 0, results.output
    assert "Threshold fold 2 of 2" in results.output
    single_process_outputs = collect_outputs()
    assert json.loads(single_process_outputs[tmp_path / "metrics/summary.json"])["map50"] > 0
    for name in ("calibrate", "evaluate"):
        first, second = run_process_pair(tmp_path, [(run_stage, name)])
        assert (first.status, second.status) == (0, 0), (first, second)
        assert "Detecting: 2/2" in first.output
    assert collect_outputs() == single_process_outputs
