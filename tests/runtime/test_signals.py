import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from halocline.runtime import signals

TIMEOUT_SECONDS = 10


def wait_for_signal(received):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not received and time.monotonic() < deadline:
        time.sleep(0.005)
    assert received == [signal.SIGTERM]


@pytest.fixture(autouse=True)
def shorten_polling(monkeypatch):
    monkeypatch.setattr(signals, "POLL_INTERVAL_SECONDS", 0.005)


@pytest.fixture
def start_process():
    processes = []

    def start():
        processes.append(subprocess.Popen(["sleep", "60"]))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_the_handler_runs_when_the_parent_exits_although_getppid_does_not_change(start_process, monkeypatch, platform):
    parent = start_process()
    monkeypatch.setattr(os, "getppid", lambda: parent.pid)
    monkeypatch.setattr(signals, "sys", SimpleNamespace(platform=platform))
    if platform == "win32":
        monkeypatch.setattr(signals, "os", None)  # os.kill would terminate the process without running the handler
    with signals.defer_signals() as received:
        signals.exit_with_parent(parent.pid)
        time.sleep(0.05)
        assert not received
        parent.kill()
        wait_for_signal(received)


def test_dvc_is_found_above_the_windows_launcher_and_shell(start_process, monkeypatch):
    launcher, shell, dvc, terminal = processes = [start_process() for _ in range(4)]
    commands = {
        launcher.pid: ["python.exe", "-m", "stages.train"],
        shell.pid: ["cmd.exe", "/c", "python -m stages.train"],
        dvc.pid: ["dvc.exe", "repro"],
    }
    monkeypatch.setattr(psutil.Process, "parents", lambda _: [psutil.Process(process.pid) for process in processes])
    monkeypatch.setattr(psutil.Process, "cmdline", lambda process: commands[process.pid])
    monkeypatch.setattr(psutil.Process, "name", lambda process: commands[process.pid][0])
    monkeypatch.setattr(
        signals, "sys", SimpleNamespace(platform="win32", orig_argv=[sys.executable, "-m", "stages.train"])
    )
    with signals.defer_signals() as received:
        signals.exit_with_dvc()
        terminal.kill()
        time.sleep(0.05)
        assert not received
        dvc.kill()
        wait_for_signal(received)
