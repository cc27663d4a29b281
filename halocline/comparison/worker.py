"""`python worker.py LOCK_DIRECTORY STAGE…`: `dvc repro --single-item` on each stage, concurrently with other workers.

The workers have separate working trees and share one DVC cache. This script imports nothing from Halocline.
"""

import errno
import hashlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from threading import Thread

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage import Stage
from dvc_objects.fs import system
from filelock import FileLock


def reproduce_stages(stage_names: Sequence[str], lock_directory: Path) -> None:
    """Reproduce the stages in order, each under a lock keyed by its inputs.

    Of the workers that reach a stage with equal inputs, one runs it and the others restore it from the run cache.
    """
    with Repo(".") as repo:
        repo.scm_context.quiet = True
        stages = {stage.addressing: stage for stage in repo.index.stages}
        for name in stage_names:
            stage = stages[name]
            # DVC never caches an always_changed stage, so waiting for another worker would gain nothing.
            with nullcontext() if stage.always_changed else FileLock(lock_directory / hash_stage_inputs(stage)):
                repo.reproduce(name, single_item=True)


def hash_stage_inputs(stage: Stage) -> str:
    inputs = [stage.addressing, stage.cmd, *(dep.get_hash().value for dep in stage.deps if dep.exists)]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def reject_reflink(source: str, target: str) -> None:
    """Replaces DVC's reflink, so that DVC falls back to its atomic copy.

    The original truncates `target`, and deletes it where reflinks are unsupported, even if another worker has just
    stored that cache object. The other worker's stage then fails. requirements.txt caps DVC for this patch.
    """
    raise OSError(errno.ENOTSUP, "reflink is not atomic")


def terminate_on_stdin_close() -> None:
    """Terminate this process group, which includes the running stage, when `compare` closes our stdin or dies."""
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    Thread(target=terminate_on_stdin_close, daemon=True).start()
    system.reflink = reject_reflink
    try:
        reproduce_stages(sys.argv[2:], Path(sys.argv[1]))
    except DvcException as error:
        sys.exit(f"ERROR: {error}: {error.__cause__}" if error.__cause__ else f"ERROR: {error}")
