"""A temporary project that uses this checkout's library, and timed commands in it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from halocline.config.presets import load_preset_params
from halocline.config.schema import Params
from halocline.project.template import write_template

ROOT = Path(__file__).parents[1]
USAGE_SCRIPT = ROOT / "benchmarks/resource_usage.py"


class Outcome(NamedTuple):
    output: str
    seconds: float
    megabytes: float  # the peak resident memory of the largest process
    cpu_seconds: float


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


class Project:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    def create(cls, directory: Path, preset: str = "default", **changes: Any) -> "Project":
        write_template(directory)
        project = cls(directory)
        project.write_params(load_preset_params(preset))
        project.set(**changes)
        project.initialise_repository()
        return project

    def initialise_repository(self) -> None:
        self.run("git", "init", "-q")
        self.run("git", "config", "user.name", "Scratch")
        self.run("git", "config", "user.email", "scratch@example.invalid")
        self.commit()

    def write_params(self, params: Params) -> None:
        YAML().dump(params.model_dump(), self.directory / "params.yaml")

    def set(self, **changes: Any) -> None:
        """Change top-level keys or, given a dictionary, keys of a section."""
        values = YAML().load(self.directory / "params.yaml")
        for key, value in changes.items():
            values[key] = {**values[key], **value} if isinstance(value, dict) else value
        YAML().dump(values, self.directory / "params.yaml")

    def commit(self) -> None:
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "Save")

    def run(self, *command: str, fails: bool = False, **variables: str) -> Outcome:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)} | variables
        with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile() as report:
            descriptor = report.fileno()
            wrapped = [sys.executable, "-I", "-S", str(USAGE_SCRIPT), str(descriptor), *command]
            subprocess.run(wrapped, cwd=self.directory, env=environment, stdout=log, stderr=log, pass_fds=[descriptor])
            log.seek(0)
            report.seek(0)
            output = log.read()
            exit_status, *measurements = json.loads(report.read() or "[null]")  # empty if it could not start
        if exit_status is None or bool(exit_status) != fails:
            raise RuntimeError(f"{' '.join(command)} exited with {exit_status}:\n{output}")
        return Outcome(output, *measurements)
