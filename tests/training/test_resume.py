"""Training that is killed, stopped or out of disk space, and then resumed."""

import os
import re
import resource
import shutil
import time
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.scratch import Project
from halocline.config.loading import load_params
from halocline.errors import HaloclineError
from halocline.pipeline.inputs import StageInputs
from halocline.training import checkpoint, metric_logger
from halocline.training.checkpoint import TrainingState, open_checkpoints
from halocline.training.checkpoint_lock import lock_checkpoint
from halocline.training.metric_logger import MetricLogger
from halocline.training.sampler import sample_batches
from tests.helpers.components import BASELINES
from tests.helpers.processes import (
    STEPS,
    TRAIN,
    ForkedProcess,
    call_after_update,
    create_small_project,
    list_checkpoints,
    read_outputs,
    run_training,
    signal_self,
)

pytestmark = pytest.mark.integration


def kill_during_write(count):
    """Kill this process when half of its `count`th checkpoint is written."""
    save = torch.save
    write_numbers = iter(range(1, 100))

    def save_or_kill(content, file):
        save(content, file)
        if next(write_numbers) == count:
            file.truncate(file.tell() // 2)
            signal_self(SIGKILL)

    torch.save = save_or_kill


def kill_before_rename(name):
    replace = Path.replace
    Path.replace = lambda partial_path, path: signal_self(SIGKILL) if path.name == name else replace(partial_path, path)


def lengthen_logging_interval():
    """Make checkpoints fall inside a logging interval."""
    metric_logger.MIN_ROW_COUNT = 2


def get_resumed_step(result):
    match = re.search(r"Resuming after step (\d+)", result.output)
    return int(match[1]) if match else 0


@pytest.mark.parametrize(("method", "extras"), [("dsp", []), ("meaa", BASELINES)], ids=["dsp", "meaa and baselines"])
def test_killed_training_ends_with_the_uninterrupted_runs_bytes(tmp_path, method, extras):
    uninterrupted, interrupted = (
        create_small_project(tmp_path / name, method=method, extras=["ema", *extras]).directory for name in "ab"
    )
    assert run_training(uninterrupted, (lengthen_logging_interval,), HALOCLINE_WORKERS="1").status == 0

    def resume(*faults):
        return run_training(
            interrupted, (lengthen_logging_interval,), *faults, HALOCLINE_WORKERS="3", HALOCLINE_CACHE_MB="0"
        )

    assert resume((call_after_update, 1, signal_self, SIGKILL)).status == -SIGKILL
    assert resume((kill_during_write, 2)).status == -SIGKILL
    assert len(list_checkpoints(interrupted, "*.checkpoint")) == len(list_checkpoints(interrupted, "*.partial")) == 1
    result = resume((call_after_update, 3, signal_self, SIGKILL))
    assert (result.status, get_resumed_step(result)) == (-SIGKILL, 1)
    result = resume((kill_before_rename, "weights.safetensors"))
    assert (result.status, get_resumed_step(result) in (2, 3)) == (-SIGKILL, True)  # the third may have been in flight
    assert not (interrupted / "models/weights.safetensors").exists()
    result = resume()
    assert (result.status, get_resumed_step(result) >= STEPS - 2) == (0, True)
    assert read_outputs(interrupted) == read_outputs(uninterrupted)
    assert list_checkpoints(interrupted) == list_checkpoints(uninterrupted) == []


def test_signals_save_first_and_a_copy_of_the_project_resumes_from_it(tmp_path):
    """DVC runs a queued experiment in a new copy each time. Here a checkpoint is due only every ten steps."""
    for signal, completed_steps in [(SIGINT, 2), (SIGTERM, 4)]:
        copy = create_small_project(tmp_path / signal.name, train={"steps": 100}).directory
        result = run_training(copy, (call_after_update, 2, signal_self, signal), DVC_ROOT=str(tmp_path))
        assert (result.status, get_resumed_step(result)) == (128 + signal, completed_steps - 2)
        assert f"saved after step {completed_steps}." in result.output
        assert (len(list_checkpoints(tmp_path)), list_checkpoints(copy)) == (1, [])


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_full_disk_names_the_checkpoint_and_keeps_the_one_before(tmp_path):
    create_small_project(tmp_path)
    result = run_training(tmp_path, (call_after_update, 3, limit_file_size, 10_000))
    (checkpoint,) = list_checkpoints(tmp_path)
    assert f"Cannot write {checkpoint.relative_to(tmp_path)}: File too large. Free space" in result.output
    assert "Traceback" not in result.output
    result = run_training(tmp_path)
    assert (result.status, get_resumed_step(result) in (1, 2)) == (0, True)


def inject_nan_domain_loss(step):
    from halocline.methods.domain_adversary import DomainAdversary

    compute_losses = DomainAdversary.compute_losses

    def compute_nan_losses(self, batch, features):
        output = compute_losses(self, batch, features)
        output.losses["domain"] *= float("nan") if round(float(batch.progress) * STEPS) + 1 == step else 1
        return output

    DomainAdversary.compute_losses = compute_nan_losses


def test_a_loss_that_is_not_finite_names_its_term_step_and_images_and_keeps_the_last_good_checkpoint(tmp_path):
    create_small_project(tmp_path)
    result = run_training(tmp_path, (lengthen_logging_interval,), (inject_nan_domain_loss, 2))
    batches = sample_batches(np.array([0, 1, 0, 1, 0, 1], bool), 2, load_params(tmp_path / "params.yaml").train, 0)
    _, (first, second) = next(batches), next(batches)
    assert f"domain stopped being finite at step 2, on {first.image}.png, {second.image}.png." in result.output
    assert f"The checkpoint of step 1 is kept: {list_checkpoints(tmp_path)[0].relative_to(tmp_path)}" in result.output
    assert (result.status, list(tmp_path.glob("*/*.csv")), list(tmp_path.glob("models/*.*"))) == (1, [], [])
    result = run_training(tmp_path, (lengthen_logging_interval,))
    assert (result.status, get_resumed_step(result)) == (0, 1)


def test_an_image_that_changes_during_training_is_named(tmp_path):
    create_small_project(tmp_path)
    swap = (call_after_update, 1, shutil.copy, "images/0.png", "images/2.png")
    result = run_training(tmp_path, swap, HALOCLINE_CACHE_MB="0")
    assert "Error in train: images/2.png has changed since ingest read it" in result.output
    result = run_training(tmp_path)
    assert "images/2.png has changed" in result.output
    assert "steps on" not in result.output


def test_other_parameters_data_or_code_make_another_run(tmp_path, monkeypatch):
    monkeypatch.chdir(create_small_project(tmp_path).directory)

    def key():
        return StageInputs("train").compute_hash()

    def write(name):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("new")

    keys = [key()]
    Project(tmp_path).set(evaluate={"protocol": "voc"})
    for name in ["stages/__pycache__/train.pyc", "data/tables/test/boxes.parquet"]:
        write(name)
    assert key() == keys[0]
    for change in [{"seed": 1}, {"train": {"lr": 0.1}}, {"domain_adversary": {"weight": 1.0}}]:
        Project(tmp_path).set(**change)
        keys.append(key())
    for name in ["stages/train.py", "data/tables/train/boxes.parquet", "weights/a.safetensors"]:
        write(name)
        keys.append(key())
    assert len(set(keys)) == 7


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    model = nn.BatchNorm1d(500)
    return TrainingState(model, torch.optim.SGD(model.parameters()), MetricLogger(1, lambda _: []))


def stop_after_saving(state, inputs="a", precision="fp32"):
    """Returns the step that it started from."""
    with pytest.raises(SystemExit), open_checkpoints(inputs, precision) as checkpoints:
        start = checkpoints.step
        checkpoints.after_step(state, start + 1, 100, [SIGTERM])
    return start


def test_a_run_resumes_only_from_its_own_checkpoint(state, capsys):
    runs = [("a", "fp32"), ("b", "fp32"), ("a", "bf16"), ("a", "fp32")]
    assert [stop_after_saving(state, *run) for run in runs] == [0, 0, 0, 1]
    assert "Not resuming from 2 checkpoints of other" in capsys.readouterr().out


def test_checkpoints_are_at_most_a_tenth_of_the_run_and_two_minutes_apart(state, monkeypatch):
    def list_saved_steps(steps, seconds_per_step):
        saved = set()
        step = 0
        monkeypatch.setattr(checkpoint, "monotonic", lambda: step * seconds_per_step)
        with open_checkpoints("a", "fp32") as checkpoints:
            for step in range(1, steps + 1):
                checkpoints.after_step(state, step, steps, [])
                saved.add(checkpoints.step)
        return sorted(saved - {0})

    assert list_saved_steps(105, 0.01) == list(range(10, 101, 10))
    assert list_saved_steps(100, 30) == list(range(4, 100, 4))


def test_weights_that_are_not_finite_never_replace_a_checkpoint(state, tmp_path):
    stop_after_saving(state)
    intact = list_checkpoints(tmp_path)[0].read_bytes()
    state.model.bias.data[7] = float("inf")
    with pytest.raises(HaloclineError, match="weights stopped being finite at step 2"):
        stop_after_saving(state)
    assert list_checkpoints(tmp_path)[0].read_bytes() == intact


def test_a_damaged_checkpoint_is_named_or_loads_the_same(state, tmp_path):
    """A zip archive has bytes that do not affect its content, such as dates and padding."""
    state.model.weight.data.normal_()
    stop_after_saving(state)
    (path,) = list_checkpoints(tmp_path)
    rng = np.random.default_rng(0)
    refused_count = 0
    intact = path.read_bytes()
    weight = state.model.weight.clone()
    flipped = [
        intact[:offset] + bytes([intact[offset] ^ 4]) + intact[offset + 1 :]
        for offset in rng.integers(0, len(intact), 100)
    ]
    for content in [b"", intact[:-1], intact[: len(intact) // 2], *flipped]:
        path.write_bytes(content)
        try:
            with open_checkpoints("a", "fp32") as checkpoints:
                checkpoints.restore_state(state)
        except HaloclineError as error:
            assert f"{path.name} is damaged" in str(error)
            assert path.read_bytes() == content
            refused_count += 1
        else:
            assert (checkpoints.step, torch.equal(state.model.weight, weight)) == (1, True)
    assert refused_count > 70


def test_concurrent_equal_runs_use_separate_files_and_delete_them(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))

    def lock_in_copy(copy):
        (tmp_path / copy).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / copy)
        return lock_checkpoint("key")

    with lock_in_copy("a") as first:
        first.write_text("first")
        with pytest.raises(SystemExit), lock_in_copy("b") as second:
            second.write_text("second")
            raise SystemExit
        with lock_in_copy("c") as third:
            assert third.read_text() == "second"
        assert first.read_text() == "first"
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def simulate_dvc_parent():
    """Train in a child process, which kills this one after its second update."""
    parent = os.getpid()
    if os.fork():
        time.sleep(120)
    os.environ["DVC_STAGE"] = "train"
    call_after_update(2, os.kill, parent, SIGKILL)
    call_after_update(2, time.sleep, 1)


def test_a_stage_saves_and_stops_when_dvc_alone_is_killed_and_the_next_run_waits_for_it(tmp_path):
    create_small_project(tmp_path, train={"steps": 1000})
    assert ForkedProcess(tmp_path, (simulate_dvc_parent,), TRAIN).wait().status == -SIGKILL
    assert get_resumed_step(run_training(tmp_path, (call_after_update, 1, signal_self, SIGTERM))) == 2
