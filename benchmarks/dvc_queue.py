"""DVC's own queue under parallel jobs: the reasons for which `halocline compare` schedules its jobs itself."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.registry import register_benchmark
from benchmarks.scratch import Project

JOB_COUNT = 4
OUTPUT_COUNT = 200
PIPELINE = f"""
stages:
  shared:
    cmd: sh shared.sh
    deps: [shared.sh]
    outs: [{", ".join(f"views/{index}" for index in range(1, OUTPUT_COUNT + 1))}]
  evaluate:
    cmd: cat views/* > result.txt
    params: [seed]
    deps: [views]
    outs: [result.txt]
"""
# Waits up to 30 s for the other jobs, so that all store the same files in the cache at once, as after a long stage.
SHARED_SCRIPT = f"""
mkdir -p views
for index in $(seq {OUTPUT_COUNT}); do echo $index > views/$index; done
echo called >> "$DVC_ROOT/calls"
for _ in $(seq 600); do [ "$(wc -l < "$DVC_ROOT/calls")" -ge {JOB_COUNT} ] && break; sleep 0.05; done
"""


@register_benchmark("dvc_queue")
def measure_dvc_queue(directory: Path, trial_count: int = 3) -> Iterator[list[str]]:
    """`dvc exp run --run-all --jobs 4` on four queued experiments that share a stage with 200 outputs"""
    yield ["trial", "failed experiments", "runs of the shared stage", "uncommitted file rewritten"]
    for trial in range(trial_count):
        project = Project(directory / str(trial))
        project.directory.mkdir()
        files = {"dvc.yaml": PIPELINE, "shared.sh": SHARED_SCRIPT, "params.yaml": "seed: 0\n", "notes.txt": ""}
        for name, text in files.items():
            (project.directory / name).write_text(text)
        project.initialise_repository()
        project.run("dvc", "init")
        project.run("dvc", "config", "core.analytics", "false")
        project.run("dvc", "config", "core.check_update", "false")
        project.commit()
        notes = project.directory / "notes.txt"
        notes.write_text("Uncommitted.")
        modification_time = notes.stat().st_mtime_ns
        project.run("dvc", "exp", "run", "--queue", "-S", f"seed=range(1,{JOB_COUNT + 1})")
        project.run("dvc", "exp", "run", "--run-all", "--jobs", str(JOB_COUNT))
        success_count = project.run("dvc", "queue", "status").output.count("Success")
        call_count = len((project.directory / "calls").read_text().splitlines())
        is_rewritten = notes.stat().st_mtime_ns != modification_time
        yield [str(trial + 1), str(JOB_COUNT - success_count), str(call_count), json.dumps(is_rewritten)]
