"""Handle stop requests: SIGINT, SIGTERM, and the exit of the process that started this one."""

import atexit
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
POLL_INTERVAL_SECONDS = 0.2


def build_signal_exit(signal_number: int) -> SystemExit:
    """Return a `SystemExit` with the status that a shell reports for a command that this signal terminated."""
    return SystemExit(128 + signal_number)


def exit_on_signals() -> None:
    """Turn stop signals into `SystemExit`, so that `finally` blocks run."""

    def raise_exit(signal_number: int, _frame: Any) -> None:
        raise build_signal_exit(signal_number)

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, raise_exit)


def ignore_signals_at_exit() -> None:
    """Keep a late signal from changing the exit status. Call this last: `atexit` handlers run in reverse order."""
    for signal_number in STOP_SIGNALS:
        atexit.register(signal.signal, signal_number, signal.SIG_IGN)


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Append stop signals to the yielded list instead of handling them, so the caller can stop at a safe point."""
    received: list[int] = []

    def record_signal(signal_number: int, _frame: Any) -> None:
        received.append(signal_number)

    previous_handlers = {signal_number: signal.signal(signal_number, record_signal) for signal_number in STOP_SIGNALS}
    try:
        yield received
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def exit_with_parent(pid: int) -> None:
    """Send this process SIGTERM when process `pid` has exited.

    The process itself is polled, because on Windows `os.getppid` does not change when the parent exits.
    """
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        _terminate_self()
    else:
        Thread(target=_terminate_after, args=([process],), daemon=True).start()


def exit_with_dvc() -> None:
    """Send this process SIGTERM when DVC has exited. DVC forwards no signals, and would not record the result."""
    ancestors = []
    for process in psutil.Process().parents():
        ancestors.append(process)
        if not _is_wrapper(process):
            break
    Thread(target=_terminate_after, args=(ancestors,), daemon=True).start()


def _is_wrapper(process: psutil.Process) -> bool:
    """Tell whether a process only runs a command: a shell, or the launcher of a Windows virtual environment."""
    with suppress(psutil.Error):
        arguments = process.cmdline()[1:]
        is_shell = arguments[-2:-1] == ["-c"] or process.name().lower() == "cmd.exe"
        return is_shell or (sys.platform == "win32" and arguments == sys.orig_argv[1:])
    return False


def _terminate_after(processes: list[psutil.Process]) -> None:
    while all(map(_is_running, processes)):
        time.sleep(POLL_INTERVAL_SECONDS)
    _terminate_self()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _terminate_self() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGTERM)  # `os.kill` would call TerminateProcess, which skips the handler
    else:
        os.kill(os.getpid(), signal.SIGTERM)  # unlike `raise_signal`, this interrupts the main thread
