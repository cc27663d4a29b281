"""Execute runs as DVC experiments, several at a time."""

import json
import shutil
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from typing import NamedTuple
from uuid import uuid4

from dvc.exceptions import DvcException
from dvc.repo import Repo
from filelock import FileLock, Timeout

from halocline.comparison.clone import Clone
from halocline.comparison.output_directory import OutputDirectory
from halocline.comparison.planning import Planner, RunInputs
from halocline.comparison.rows import write_params
from halocline.comparison.runs import SUMMARY_PATH, Run
from halocline.comparison.snapshot import Snapshot
from halocline.errors import HaloclineError
from halocline.runtime.environment import get_core_count

STATE_DIRECTORY = Path(".dvc/tmp/compare")
ERROR_LINE_COUNT = 20
POLL_SECONDS = 0.02
TERMINATION_TIMEOUT_SECONDS = 10


class Job(NamedTuple):
    run: Run
    inputs: RunInputs
    clone: Clone
    process: "Popen[bytes]"
    log_path: Path
    start_time: float


class ExperimentRunner:
    def __init__(self, repo: Repo, temporary_directory: Path) -> None:
        self._temporary_directory = temporary_directory
        self._snapshot = Snapshot(repo, temporary_directory)
        self._idle_clones: list[Clone] = []
        self.planner = Planner(self._snapshot, temporary_directory)

    def execute_runs(self, runs: Sequence[Run], job_count: int, output: OutputDirectory) -> Generator[Run]:
        """Yield each run as it ends, with its summary or its error. Closing the generator terminates the active jobs.

        Runs with equal fingerprints are executed once.
        """
        runs_by_fingerprint: dict[str, list[Run]] = {}
        for run in runs:
            runs_by_fingerprint.setdefault(run.fingerprint, []).append(run)
        pending = deque(equal_runs[0] for equal_runs in runs_by_fingerprint.values())
        job_count = min(job_count, len(pending))
        thread_count = max(1, get_core_count() // job_count) if job_count > 1 else None
        active: list[Job] = []
        try:
            while pending or active:
                if pending and len(active) < job_count:
                    active.append(self._start_job(pending.popleft(), output, thread_count))
                else:
                    time.sleep(POLL_SECONDS)
                for job in [job for job in active if job.process.poll() is not None]:
                    active.remove(job)
                    _close_jobs([job], output)
                    self._collect_result(job)
                    for run in runs_by_fingerprint[job.run.fingerprint]:
                        run.name = job.run.name
                        run.summary = job.run.summary
                        run.error = job.run.error
                        run.seconds = job.run.seconds
                        yield run
        finally:
            _close_jobs(active, output)

    def _start_job(self, run: Run, output: OutputDirectory, thread_count: int | None) -> Job:
        inputs = self.planner.get_inputs(run.row, run.seed)
        clone = self._acquire_clone(inputs.linked_paths)
        settings = {"seed": run.seed, **inputs.absolute_params}
        write_params(run.row.params_text, settings, clone.project_directory / "params.yaml")
        log_path = output.create_log(run.name)
        lock_directory = self._snapshot.project_directory / STATE_DIRECTORY / "locks"
        process = clone.start_worker(run.name, inputs.graph, lock_directory, log_path, thread_count)
        return Job(run, inputs, clone, process, log_path, time.monotonic())

    def _acquire_clone(self, linked_paths: Sequence[Path]) -> Clone:
        for clone in self._idle_clones:
            if clone.linked_paths == linked_paths:
                self._idle_clones.remove(clone)
                return clone
        return Clone(self._snapshot, self._temporary_directory, linked_paths)

    def _collect_result(self, job: Job) -> None:
        """Set the run's summary or error. A failed job's clone is not reused, since DVC may have left it locked."""
        run = job.run
        run.seconds = time.monotonic() - job.start_time
        if job.process.returncode:
            log = job.log_path.read_text(encoding="utf-8", errors="replace")
            last_stage_log = log[log.rfind("\nRunning stage ") + 1 :]
            lines = [line for line in last_stage_log.splitlines() if line.strip()][-ERROR_LINE_COUNT:]
            run.error = "\n".join([*lines, f"Exit status {job.process.returncode}. The full log is {job.log_path}."])
        elif changed := self.planner.find_changed_input(run, job.clone):
            run.error = f"{changed} changed during the comparison, so this result was discarded. Run compare again."
        else:
            job.clone.publish_experiment(run.name, job.inputs.graph)
            run.summary = json.loads((job.clone.project_directory / SUMMARY_PATH).read_bytes())
            self._idle_clones.append(job.clone)


@contextmanager
def open_runner() -> Iterator[ExperimentRunner]:
    """Yield the runner of the project in the working directory, and delete its clones afterwards."""
    try:
        repo = Repo(".")
    except DvcException as error:
        raise HaloclineError(f"Cannot open the DVC project: {error}. Run this in the project's directory.") from None
    state_directory = Path(repo.root_dir) / STATE_DIRECTORY
    for lock_path in state_directory.glob("*.lock"):
        with suppress(Timeout), FileLock(lock_path, timeout=0):  # acquired only if its comparison was killed
            _remove_temporary_directory(lock_path)
    lock_path = state_directory / f"{uuid4().hex[:8]}.lock"
    with repo, FileLock(lock_path):
        try:
            lock_path.with_suffix("").mkdir()
            yield ExperimentRunner(repo, lock_path.with_suffix(""))
        finally:
            _remove_temporary_directory(lock_path)


def _remove_temporary_directory(lock_path: Path) -> None:
    shutil.rmtree(lock_path.with_suffix(""), ignore_errors=True)
    lock_path.unlink(missing_ok=True)


def _close_jobs(jobs: Sequence[Job], output: OutputDirectory) -> None:
    """Terminate the workers that are still running, and record the logs as complete."""
    for job in jobs:
        assert job.process.stdin
        job.process.stdin.close()
    for job in jobs:
        try:
            job.process.wait(TERMINATION_TIMEOUT_SECONDS)
        except TimeoutExpired:
            job.process.kill()
        output.record_log(job.log_path)
