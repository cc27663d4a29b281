"""Save a run periodically, and resume it. The data order, learning rate and random numbers follow from the step."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from halocline.errors import HaloclineError
from halocline.io.hashing import compute_fingerprint
from halocline.runtime import distributed
from halocline.runtime.environment import get_accumulation_steps
from halocline.runtime.signals import build_signal_exit
from halocline.training.checkpoint_lock import lock_checkpoint
from halocline.training.metric_logger import DivergenceError, MetricLogger
from halocline.training.snapshot import Snapshot, read_snapshot

MIN_CHECKPOINT_COUNT = 10
MAX_INTERVAL_SECONDS = 120
KEY_LIBRARIES = ["torch", "timm", "mmdet", "numpy", "pillow"]  # their versions are part of a checkpoint's key


class TrainingState(NamedTuple):
    model: nn.Module
    optimizer: Optimizer
    logger: MetricLogger

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the tensors, not copies, as "model/NAME" and "optimizer/PARAMETER_INDEX/NAME"."""
        tensors = {f"model/{name}": value for name, value in self.model.state_dict(keep_vars=True).items()}
        for index, parameter_state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in parameter_state.items()}
        return tensors

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        model_state: dict[str, Tensor] = {}
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            match key.split("/", 1):
                case "model", name:
                    model_state[name] = value
                case _, name:
                    index, name = name.split("/")
                    optimizer_state.setdefault(int(index), {})[name] = value.clone()
        self.model.load_state_dict(model_state)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})


class CheckpointManager:
    """Only the main process has a `path`. It writes on a background thread, and broadcasts the file that it reads."""

    def __init__(self, path: Path | None, key: str) -> None:
        self.path = path
        self.key = key
        self.micro_batch_count = distributed.get_world_size() * get_accumulation_steps()
        self.writer = ThreadPoolExecutor(1)
        self.step = 0  # of the last checkpoint
        self._last_save_time = monotonic()
        self._snapshot: Snapshot | None = None
        self._pending_write: Future[None] | None = None
        self._loaded: tuple[dict[str, Tensor], dict[str, Any]] | None = None
        if content := distributed.broadcast_bytes(self._read_file(path) if path and path.exists() else b""):
            self._loaded = read_snapshot(content)
            self.step = self._loaded[1]["step"]

    def _read_file(self, path: Path) -> bytes:
        content = path.read_bytes()
        try:
            is_intact = read_snapshot(content)[1]["key"] == self.key
        except Exception:  # zipfile and torch raise a different type for each damaged header field.
            is_intact = False
        if not is_intact:
            raise HaloclineError(f"The checkpoint {path} is damaged. Restore it, or delete it to train from step 0.")
        return content

    def restore_state(self, state: TrainingState) -> None:
        """Load the checkpoint into `state`, if there is one."""
        if self._loaded:
            tensors, metadata = self._loaded
            self._loaded = None
            state.load_tensors(tensors)
            state.logger.load_state(metadata["logger"], next(state.model.parameters()).device)
            print(f"Resuming after step {self.step}, from {self.path}")
            if (saved := metadata["micro_batch_count"]) != self.micro_batch_count:
                print(f"Micro-batch count changed from {saved} to {self.micro_batch_count}; results will differ.")
        self._last_save_time = monotonic()

    def after_step(self, state: TrainingState, step: int, steps: int, signals: list[int]) -> None:
        """Save a checkpoint if one is due. If any process has received one of `signals`, save and exit."""
        signal = distributed.all_reduce_max(max(signals, default=0))
        elapsed_seconds = monotonic() - self._last_save_time
        is_due = step - self.step >= steps // MIN_CHECKPOINT_COUNT or elapsed_seconds >= MAX_INTERVAL_SECONDS
        if self.path and (signal or (is_due and step < steps)):
            self._save_state(self.path, state, step)
        elif self._pending_write and self._pending_write.done():
            self._wait_for_write()
        if signal:
            self._wait_for_write()
            distributed.all_reduce_max(0)  # A barrier: torchrun kills the other processes soon after one exits.
            print(f"Stopped, and saved after step {step}. The same command resumes from there.")
            raise build_signal_exit(signal)

    def _save_state(self, path: Path, state: TrainingState, step: int) -> None:
        self._wait_for_write()
        logger_state = state.logger.get_state(step)
        tensors = state.get_tensors()
        if not self._snapshot or self._snapshot.names != list(tensors):
            self._snapshot = Snapshot(tensors)
        if not self._snapshot.copy_from(tensors):
            raise state.logger.build_divergence_error("the weights stopped being finite", step)
        metadata = {"key": self.key, "step": step, "micro_batch_count": self.micro_batch_count, "logger": logger_state}
        self._pending_write = self.writer.submit(self._snapshot.write, path, metadata)
        self.step = step
        self._last_save_time = monotonic()

    def _wait_for_write(self) -> None:
        """Block until the pending write ends, and raise its exception if it failed."""
        if pending_write := self._pending_write:
            self._pending_write = None
            pending_write.result()


@contextmanager
def open_checkpoints(inputs_fingerprint: str, precision: str) -> Iterator[CheckpointManager]:
    """Yield the checkpoints of the run whose parameters, data and code have `inputs_fingerprint`.

    They are deleted if the block succeeds, so write the results inside it.
    """
    key = compute_fingerprint([inputs_fingerprint, precision, *map(version, KEY_LIBRARIES)])
    if len(set(distributed.gather_bytes(key.encode()))) > 1:
        raise HaloclineError(
            "The machines differ in their parameters, data, code, libraries or precision. Run all of them in the "
            "same project directory and environment, and set train.precision if their devices differ."
        )
    with lock_checkpoint(key) if distributed.is_main_process() else nullcontext() as path:
        checkpoints = CheckpointManager(path, key)
        try:
            with checkpoints.writer:
                yield checkpoints
        except DivergenceError as error:
            if path and path.exists():
                raise DivergenceError(f"{error} The checkpoint of step {checkpoints.step} is kept: {path}") from None
            raise
