"""Start a stage on several processes or machines, with torchrun. See docs/long-runs.md."""

import logging
import os
import shlex
import sys
from uuid import uuid4

from halocline.errors import HaloclineError
from halocline.runtime import environment
from halocline.runtime.signals import build_signal_exit

PARENT_PID_VARIABLE = "HALOCLINE_TORCHRUN_PID"
LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def needs_distributed_launch() -> bool:
    return environment.get_process_count() * environment.get_machine_count() > 1 and not is_under_torchrun()


def launch_distributed(module: str) -> None:
    """Run `python -m module` in every process, and return when all have exited with status 0."""
    if environment.get_machine_count() > 1 and (launcher := shlex.split(os.environ.pop("HALOCLINE_LAUNCHER", ""))):
        _read_address()
        os.environ.pop("DVC_STAGE", None)  # DVC is not the parent of what the launcher starts.
        try:
            os.execvp(launcher[0], [*launcher, sys.executable, "-m", module])
        except OSError as error:
            raise HaloclineError(f"Cannot run HALOCLINE_LAUNCHER, {launcher[0]}: {error.strerror}.") from None

    from torch.distributed import DistError, run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    logging.disable(logging.ERROR)  # torchrun would duplicate the messages below.
    process_count = environment.get_process_count()
    os.environ[PARENT_PID_VARIABLE] = str(os.getpid())
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, environment.get_core_count() // process_count)))
    try:
        run.run(
            run.parse_args([f"--nproc-per-node={process_count}", *build_rendezvous_arguments(), "--module", module])
        )
    except SignalException as error:
        raise build_signal_exit(error.sigval) from None
    except ChildFailedError as error:
        # Report a process that received SIGKILL first: the others fail as a consequence.
        rank, failure = min(error.failures.items(), key=lambda item: item[1].exitcode != -9)
        outcome = f"was killed by {failure.signal_name()}" if failure.exitcode < 0 else "exited with the error above"
        raise HaloclineError(
            f"Process {rank} {outcome}. Rerun the same command to resume from the last checkpoint."
        ) from None
    except DistError as error:
        raise HaloclineError(
            f"Rendezvous at HALOCLINE_ADDRESS={os.environ.get('HALOCLINE_ADDRESS', '')} failed: "
            f"{str(error).splitlines()[0].rstrip('.')}. Check the address, and that each of the HALOCLINE_MACHINES "
            "runs this stage with its own HALOCLINE_MACHINE."
        ) from None


def build_rendezvous_arguments() -> list[str]:
    """Return torchrun's rendezvous options. On one machine, the processes use the loopback interface only."""
    machine_count = environment.get_machine_count()
    if machine_count == 1:
        if sys.platform in LOOPBACK_INTERFACES:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACES[sys.platform])
        return ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", f"--rdzv-id={uuid4()}"]
    return [
        f"--nnodes={machine_count}",
        f"--node-rank={environment.get_machine_rank()}",
        f"--rdzv-endpoint={_read_address()}",
        f"--rdzv-conf=timeout={environment.get_timeout_seconds()}",
    ]


def _read_address() -> str:
    address = os.environ.get("HALOCLINE_ADDRESS", "")
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise HaloclineError(
            f"HALOCLINE_ADDRESS is {address!r}. For several machines, set it to the first one's host name and a free "
            "port on it, as HOST:PORT."
        )
    return address
