"""Each stage declares every file and module that it uses."""

import json
import sys
from pathlib import Path

import pytest

from benchmarks.scratch import copy
from halocline.pipeline.sources import RUNNER_MODULE, SourceIndex
from tests.helpers.pipeline import STAGES, list_outputs
from tests.helpers.processes import ForkedProcess, run_stage

pytestmark = pytest.mark.integration
VARIABLES = {
    "${data.root}": "data/demo",
    "${data.target_root}": "data/none",
    "${data.splits}": "splits",
    "${weights_dir}": "weights",
}


def run_stage_and_list_modules(name):
    """Run the stage with a fresh import of the library, and print the modules that it imported."""
    for module in [module for module in sys.modules if module.startswith("halocline")]:
        del sys.modules[module]
    run_stage(name)
    print(json.dumps([module for module in sys.modules if module.startswith("halocline")]))


@pytest.mark.parametrize("name", list(STAGES)[1:])
def test_a_stage_gives_the_same_bytes_from_only_its_declared_inputs(built, tmp_path, name):
    """It also runs without DVC, and with another number of decoding threads."""
    inputs = [VARIABLES.get(path, path) for path in STAGES[name]["deps"]]
    if any(path.startswith("data/tables") for path in inputs):
        inputs.append("data/demo")  # The tables contain each image's hash.
    for path in ["params.yaml", "dvc.yaml", *inputs]:
        copy(built.directory / path, tmp_path / path)

    result = ForkedProcess(tmp_path, (run_stage_and_list_modules, name), HALOCLINE_WORKERS="3").wait()
    assert result.status == 0, result.output
    for output in (built.directory / path for path in list_outputs(name)):
        for file in filter(Path.is_file, [output, *output.rglob("*")]):
            assert (tmp_path / file.relative_to(built.directory)).read_bytes() == file.read_bytes(), file

    index = SourceIndex(tmp_path)
    runner_modules = index.find_import_closure(index.find_import_closure([RUNNER_MODULE])[RUNNER_MODULE].list_imports())
    hashed_modules = json.loads((built.directory / f"data/.fingerprints/{name}.json").read_bytes()).get("code", [])
    assert set(json.loads(result.output.splitlines()[-1])) - {*runner_modules, RUNNER_MODULE} <= set(hashed_modules)
