"""Real stages in real processes, forked from one that has imported torch, on a project of six small images."""

import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.scratch import ROOT, Project
from halocline.config.schema import Params
from halocline.io.hashing import hash_file
from halocline.project.template import SCRIPTS, copy_files
from halocline.structures.tables import Split, write_classes, write_split
from halocline.style.vectors import write_vectors
from halocline.style.views import sample_views

FORK_CONTEXT = multiprocessing.get_context("forkserver")
FORK_CONTEXT.set_forkserver_preload(
    [
        *("stages", "halocline.training.run", "halocline.evaluation.calibration", "halocline.pipeline.stage"),
        *("halocline.modeling.architectures.compat", "mmdet.models", "timm", "pytest", "tests.helpers.processes"),
    ]
)
STEPS = 6
SMALL_DETECTOR = {
    "long_side": 64,
    "short_side": 64,
    "fpn_channels": 16,
    "head_channels": 32,
    "rois": 8,
    "proposals": 16,
}
SMALL_DETECTOR |= {"backbone": "test_resnet.r160_in1k", "min_score": 0.0, "max_detections": 10}
OUTPUTS = ["models/weights.safetensors", "metrics/losses.csv", "metrics/discriminator.csv", "metrics/pseudo_labels.csv"]


def write_small_weights(directory):
    """Write seeded weights for timm's smallest ResNet."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    directory.mkdir(exist_ok=True)
    network = timm.create_model(SMALL_DETECTOR["backbone"], zero_init_last=False)
    save_file(network.state_dict(), directory / f"{SMALL_DETECTOR['backbone']}.safetensors")


def create_small_project(directory, **changes):
    """Write everything that the train stage reads. Each role has the same images, and the last two have no boxes."""
    (directory / "images").mkdir(parents=True)
    copy_files(ROOT, ["dvc.yaml", SCRIPTS], directory)
    write_small_weights(directory / "weights")
    train = {"steps": STEPS, "batch_size": 2, "warmup_steps": 2, "precision": "fp32"}
    data = {"root": "images", "adapt": ["d"]}
    params = Params.model_validate({"detector": SMALL_DETECTOR, "train": train, "data": data, "scg": {"views": 1}})
    project = Project(directory)
    random = np.random.default_rng(0)
    images = []
    project.write_params(params)
    project.set(**changes)
    for index, width in enumerate([64, 48, 64, 32, 64, 48]):
        Image.fromarray(random.integers(0, 256, (64, width, 3), np.uint8)).save(
            path := directory / f"images/{index}.png"
        )
        images.append((path.name, f"d{index % 2}", width, 64, hash_file(path), True))
    split = Split.from_rows(images, [(image, image % 2, 4, 8, 30, 40 + image, False, False) for image in range(4)])
    for role in ("train", "val", "test", "adapt"):
        write_split(split, directory / "data/tables" / role)
    (directory / "data/tables/adapt.sha256").write_text("")
    write_classes(["eel", "cod"], directory / "data/tables/classes.json")
    (directory / "data/scg").mkdir()
    sample_views(split.images, params.scg, 0).to_parquet(directory / "data/scg/views.parquet")
    write_vectors(directory / "data/domain_labels.parquet", range(12), random.dirichlet([1] * 3, 12).astype(np.float32))
    return project


def read_outputs(directory):
    return {name: (directory / name).read_bytes() for name in OUTPUTS}


def list_checkpoints(directory, pattern="*"):
    return sorted(directory.glob(f"models/checkpoints/{pattern}"))


class ProcessResult(NamedTuple):
    status: int
    output: str


class ForkedProcess:
    """Runs each call, a function and its arguments, in `directory` and with these environment variables."""

    def __init__(self, directory, *calls, **variables):
        self.log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self.process = FORK_CONTEXT.Process(
            target=_run_child, args=(directory, calls, variables, self.log.name), daemon=True
        )
        self.process.start()

    def wait(self):
        self.process.join(120)
        timed_out = self.process.is_alive()
        self.process.kill()
        with self.log:
            output = self.log.read()
        assert not timed_out, output
        return ProcessResult(self.process.exitcode, output)


def _run_child(directory, calls, variables, log):
    os.chdir(directory)
    os.environ.update({"HALOCLINE_DEVICE": "cpu"} | variables)
    torch.set_num_threads(1)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream.fileno())
    for function, *arguments in calls:
        function(*arguments)


def run_stage(name):
    runpy.run_module(f"stages.{name}", run_name="__main__")


TRAIN = (run_stage, "train")


def run_training(directory, *faults, **variables):
    return ForkedProcess(directory, *faults, TRAIN, **variables).wait()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_process_pair(directory, first, second=None, **variables):
    """Run two processes with torchrun's environment, on loopback. Each has a list of calls."""
    variables |= {"TORCHELASTIC_RUN_ID": "test", "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}
    processes = [
        ForkedProcess(directory, *calls, RANK=str(rank), **variables)
        for rank, calls in enumerate([first, second or first])
    ]
    return [process.wait() for process in processes]


def call_after_update(count, function, *arguments):
    """Call `function` once this process has made `count` updates."""
    updates = iter(range(1, 10**9))
    register_optimizer_step_post_hook(lambda *_: function(*arguments) if next(updates) == count else None)


def signal_self(number):
    os.kill(os.getpid(), number)
