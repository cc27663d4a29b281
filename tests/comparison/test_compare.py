"""`halocline compare` on a shell pipeline."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from benchmarks.scratch import ROOT
from halocline.cli.compare import compare
from halocline.comparison.experiments import open_runner
from halocline.comparison.rows import build_rows
from halocline.errors import HaloclineError
from halocline.runtime.environment import get_core_count
from tests.helpers.shell_pipeline import FAILING_STEPS, HANGING_STEPS

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("shell_project")]

USER_STAGES = """
  convert:
    foreach: ${data.test}
    do:
      wdir: analysis
      cmd: cat ../data/depths.txt note.txt > ${item}.txt
      deps: [../data/depths.txt, note.txt]
      outs:
        - ${item}.txt: {cache: false}
  grid:
    matrix: {number: [1]}
    cmd: cp analysis/type7.txt data/grid${item.number}
    deps: [analysis/type7.txt]
    outs: ["data/grid${item.number}"]
"""
# git 2.36 added `ls-tree --format`.
GIT_2_34_SCRIPT = """#!/bin/sh
case "$*" in *ls-tree*--format*) echo "error: unknown option" >&2; exit 129;; esac
exec {git} "$@"
"""


def read_stage_calls():
    return Path("data/calls").read_text().splitlines()


def read_scores():
    runs = pd.read_csv("metrics/compare/runs.csv").query("domain.isna() and metric == 'map50'")
    return {(row, seed): value for row, seed, value in runs[["row", "seed", "value"]].to_numpy()}


def read_workspace_state(project):
    commands = ("status --porcelain", "diff", "diff --cached", "stash list", "log --format=%H", "symbolic-ref HEAD")
    modification_times = [Path(name).stat().st_mtime_ns for name in ("README.md", "params.yaml")]
    return modification_times + [project.run("git", *command.split()).output for command in commands]


def list_experiment_refs(project):
    return project.run("git", "for-each-ref", "--format=%(refname)", "refs/exps").output.splitlines()


def plan_experiment_name(*settings):
    with open_runner() as runner:
        return runner.planner.plan_runs(build_rows(Path("params.yaml"), ["dsp"], settings, []), [0])[0].name


def test_parallel_runs_are_dvc_experiments_share_stages_and_are_not_repeated(shell_project, capsys):
    Path("README.md").write_text("Staged.")
    shell_project.run("git", "add", "README.md")
    Path("README.md").write_text("Not staged.")
    Path("notes.txt").write_text("Not tracked.")
    initial_state = read_workspace_state(shell_project)
    compare(["deepall", "dsp"], seeds="0,1", jobs=4)
    table = capsys.readouterr().out
    assert read_scores() == {("deepall", 0): 20, ("deepall", 1): 21, ("dsp", 0): 30, ("dsp", 1): 31}
    assert table.splitlines()[3].split()[:6] == ["dsp", "on", "2", "30.5", "±", "0.7"]
    assert read_stage_calls() == ["shared", *[f"evaluate {max(1, get_core_count() // 4)}"] * 4]
    assert read_workspace_state(shell_project) == initial_state
    assert not Path("data/shared").exists()
    experiments = json.loads(shell_project.run("dvc", "exp", "show", "--json").output)[1]["experiments"]
    summaries = [experiment["revs"][0]["data"]["metrics"]["metrics/summary.json"]["data"] for experiment in experiments]
    assert sorted(summary["map50"] for summary in summaries) == [20, 21, 30, 31]

    shell_project.commit()
    compare(["deepall", "dsp"], seeds="0,1")
    second_output = capsys.readouterr()
    assert second_output.out == table
    assert "4 already done, 0 to run" in second_output.err

    (name,) = [experiment["name"] for experiment in experiments if experiment["name"].startswith("dsp-seed1-")]
    shell_project.run("dvc", "exp", "apply", name)
    assert json.loads(Path("metrics/summary.json").read_text())["map50"] == 31
    assert Path("data/shared").read_text() == "20"


def test_changed_data_or_uncommitted_code_gives_a_new_result():
    compare(["deepall"], seeds="0")
    Path("data/dives/level").write_text("40")
    compare(["deepall"], seeds="0")
    assert read_scores() == {("deepall", 0): 40}
    Path("code/new.sh").write_text("echo 7 > data/shared")
    Path("code/shared.sh").write_text("sh code/new.sh")
    compare(["deepall"], seeds="0")
    assert read_scores() == {("deepall", 0): 7}
    assert sorted(path.name for path in Path("code").iterdir()) == ["evaluate.sh", "new.sh", "shared.sh"]


def test_data_that_changes_during_a_run_fails_it(shell_project):
    with Path("code/evaluate.sh").open("a") as script:
        script.write('echo 21 > "$(get_param root)/level"')
    with pytest.raises(HaloclineError, match="data/dives changed during the comparison"):
        compare(seeds="0")
    assert list_experiment_refs(shell_project) == []


def test_a_project_below_the_git_root_with_data_inside_and_outside_it(shell_project, tmp_path):
    """The first experiment equals the committed run."""
    Path(".git").rename(tmp_path / ".git")
    (tmp_path / ".gitignore").write_text("/site\n/outside\n")
    shell_project.run("git", "add", "-f", "data/dives")
    shell_project.run("dvc", "repro")
    shell_project.commit()
    compare(seeds="0")
    assert read_scores() == {("dsp", 0): 30}
    assert len(read_stage_calls()) == 2
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/level").write_text("50")
    compare(settings=["data.root=../outside"], seeds="0")
    assert read_scores() == {("dsp", 0): 60}


def test_user_stages_with_foreach_matrix_wdir_and_ignored_data_run_under_git_2_34(shell_project, tmp_path, monkeypatch):
    (tmp_path / "git").write_text(GIT_2_34_SCRIPT.format(git=shutil.which("git")))
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with Path("dvc.yaml").open("a") as pipeline:
        pipeline.write(USER_STAGES)
    Path("analysis").mkdir()
    Path("analysis/note.txt").write_text(" metres")
    Path("data/depths.txt").write_text("12")
    shell_project.commit()
    compare(seeds="0")
    (ref,) = list_experiment_refs(shell_project)
    assert shell_project.run("git", "show", f"{ref}:analysis/type7.txt").output == "12 metres"
    assert "grid@1" in shell_project.run("git", "show", f"{ref}:dvc.lock").output
    assert ref.endswith(plan_experiment_name().rpartition("-")[2])
    Path("data/depths.txt").write_text("13")
    assert not ref.endswith(plan_experiment_name().rpartition("-")[2])


def test_the_fingerprint_follows_parameters_code_and_data_only():
    names = [plan_experiment_name()]
    for name in ("README.md", "docs.md", "params.yaml", "dvc.yaml"):
        with Path(name).open("a") as file:
            file.write("\n# A comment.\n")
    os.utime("data/dives/level", (1, 1))
    assert plan_experiment_name("train.lr=1e-3") == names[0]
    names.append(plan_experiment_name("train.lr=1e-5"))
    for name in ("code/shared.sh", "code/untracked.sh", "weights/net.safetensors", "data/dives/new.jpg"):
        Path(name).write_text("new")
        names.append(plan_experiment_name())
    assert len(set(names)) == 6


def test_a_failure_is_reported_and_destroys_no_result(shell_project, capsys):
    settings = [f"train.steps={FAILING_STEPS}"]
    with pytest.raises(HaloclineError, match=r"(?s)1 of 2 runs failed.*dsp, seed 1.*evaluate: simulated failure"):
        compare(["dsp"], settings=settings, seeds="1,2")
    assert read_scores() == {("dsp", 2): 32}
    assert capsys.readouterr().out.splitlines()[2].split()[:4] == ["dsp", "on", "1", "32.0"]
    assert len(list_experiment_refs(shell_project)) == 1

    paths = [Path("metrics/compare", name) for name in ("runs.csv", "table.csv", "table.md", "table.tex")]
    contents = [path.read_bytes() for path in paths]
    with pytest.raises(HaloclineError, match="1 of 1 runs failed"):
        compare(["dsp"], settings=settings, seeds="1")
    assert [path.read_bytes() for path in paths] == contents
    assert len(list(Path("metrics/compare/logs").iterdir())) == 2


def test_the_command_keeps_the_users_files_and_prints_to_an_ascii_console(shell_project):
    Path("paper").mkdir()
    for name in ("table.tex", "runs.csv"):
        Path("paper", name).write_text("The user's.")
    arguments = ["compare", "deepall", "dsp", "--seeds", "0", "--out", "paper"]
    variables = {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"}
    output = shell_project.run(sys.executable, "-m", "halocline", *arguments, **variables).output
    assert "Diff mAP50" in output
    assert "+10.0~" in output
    assert "Writing paper/table.2.tex instead" in output
    assert [Path("paper", name).read_text() for name in ("table.tex", "runs.csv")] == ["The user's."] * 2
    assert r"+10.0$^\dagger$" in Path("paper/table.2.tex").read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_keeps_finished_runs_and_leaves_no_process_or_clone(shell_project, signal_number):
    Path("README.md").write_text("Not committed.")
    initial_state = read_workspace_state(shell_project)
    setting = f"train.steps={HANGING_STEPS}"
    process = subprocess.Popen(
        [sys.executable, "-m", "halocline", "compare", "dsp", "-S", setting, "--seeds", "0,1"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    pid_path = Path("data/hanging_pid")
    while not (pid_path.exists() and pid_path.read_text()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    stage_process = psutil.Process(int(pid_path.read_text()))
    process.send_signal(signal_number)
    stderr = process.communicate()[1]
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert "dsp, seed 0: mAP50 30.00" in stderr
    assert "Traceback" not in stderr
    assert read_scores() == {("dsp", 0): 30}
    _, remaining_processes = psutil.wait_procs([stage_process], timeout=3)
    assert all(remaining.status() == psutil.STATUS_ZOMBIE for remaining in remaining_processes)
    assert read_workspace_state(shell_project) == initial_state

    compare(["dsp"], settings=[setting], seeds="0")
    assert len(read_stage_calls()) == 3
    assert [path.name for path in Path(".dvc/tmp/compare").iterdir()] == ["locks"]
