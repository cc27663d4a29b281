import os

import pytest
from filelock import FileLock

from benchmarks.scratch import Project, copy
from halocline.config.plugins import unload_plugins
from halocline.runtime.allocator import configure_garbage_collector
from tests.helpers.pipeline import STAGES, list_executed_stages

configure_garbage_collector()
# Tests compare bytes and random draws, which repeat only on the CPU.
os.environ["HALOCLINE_DEVICE"] = "cpu"
# Compiling a graph takes seconds per model, and stub detectors need torch. The tests of graphs unset this.
os.environ["HALOCLINE_RUNTIME"] = "torch"
# The tests run in parallel.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolate_plugins():
    yield
    unload_plugins()


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A tiny project after `dvc repro` and a commit, which the workers share. To change it, use `project`."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "built"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.with_suffix(".complete").exists():
            build_project(directory)
            directory.with_suffix(".complete").touch()
    return Project(directory)


def build_project(directory):
    project = Project.create(
        directory,
        data={"train": ["type1", "type2"], "val": ["type3"]},
        demo={"images_per_water": 3, "test_images": 3},
        decoder={"steps": 5},
        stylize={"images_per_domain": 5},
        domain_classifier={"steps": 20},
        detector={"long_side": 128, "short_side": 96},
        train={"steps": 3, "batch_size": 2, "warmup_steps": 0},
    )
    assert sorted(list_executed_stages(project.run("dvc", "repro"))) == sorted(set(STAGES) - {"prepare"})
    project.commit()


@pytest.fixture
def project(built, tmp_path):
    copy(built.directory, tmp_path / "project")
    return Project(tmp_path / "project")
