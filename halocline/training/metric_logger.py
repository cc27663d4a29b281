"""Losses and metrics, averaged over logging intervals."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.io.spreadsheet import escape_formula
from halocline.methods.component import PSEUDO_LABEL_PREFIX

MIN_ROW_COUNT = 40
MAX_LOGGING_INTERVAL = 100
MAX_VALIDATION_COUNT = 10
MIN_VALIDATION_PERIOD = 200  # in steps, so that validation takes a small part of the time
VALIDATION_COLUMN = "validation_map50"
# An untrained detector's loss is below 10.
DIVERGENCE_LOSS_THRESHOLD = 1e4


class DivergenceError(HaloclineError):
    pass


class MetricLogger:
    """Values stay on their device until a logging interval ends."""

    def __init__(self, steps: int, list_image_paths: Callable[[int], list[str]]) -> None:
        self.list_image_paths = list_image_paths
        self.steps = steps
        self.logging_interval = min(MAX_LOGGING_INTERVAL, max(1, steps // MIN_ROW_COUNT))
        self.names: list[str] = []
        self.pending: list[Tensor] = []
        self.rows: list[dict[str, float]] = []

    def log_step(self, step: int, names: list[str], values: Tensor) -> None:
        """An interval also ends early when `names` change, as they do when a component starts."""
        if self.pending and names != self.names:
            self._flush_interval(step - 1)
        self.names = names
        self.pending.append(values)
        if step % self.logging_interval == 0 or step == self.steps:
            self._flush_interval(step)

    def is_validation_step(self, step: int) -> bool:
        """Tell whether the validation curve has a point at `step`, which then ends a logging interval."""
        min_period = max(MIN_VALIDATION_PERIOD, self.steps / MAX_VALIDATION_COUNT)
        return step == self.steps or step % (math.ceil(min_period / self.logging_interval) * self.logging_interval) == 0

    def log_validation(self, map50: float) -> None:
        self.rows[-1][VALIDATION_COLUMN] = float(map50)

    def _flush_interval(self, step: int) -> None:
        means = self._fetch_pending(step).mean(0).tolist()
        self.pending = []
        self.rows.append({"step": step} | dict(zip(self.names, means, strict=True)))

    def _fetch_pending(self, last_step: int) -> Tensor:
        """Return the pending values on the CPU, a row per step. Raise DivergenceError if one is not finite."""
        values = torch.stack(self.pending).cpu() if self.pending else torch.empty(0)
        for step, row in enumerate(values.tolist(), last_step - len(values) + 1):
            if names := [name for name, value in zip(self.names, row, strict=True) if not math.isfinite(value)]:
                raise self.build_divergence_error(f"{', '.join(names)} stopped being finite", step)
        return values

    def check_final_state(self, parameters: Sequence[Tensor], names: list[str], values: Tensor) -> None:
        """Raise DivergenceError if the final `parameters`, or the loss `values` computed with them, are unusable."""
        if not torch.stack([parameter.sum() for parameter in parameters]).isfinite().all():
            raise self.build_divergence_error("the weights stopped being finite", self.steps)
        if not (loss := float(values[names.index("detection")])) < DIVERGENCE_LOSS_THRESHOLD:
            raise self.build_divergence_error(f"the detection loss ended at {loss:.3g}", self.steps)

    def build_divergence_error(self, symptom: str, step: int) -> DivergenceError:
        paths = ", ".join(self.list_image_paths(step))
        return DivergenceError(
            f"Training diverged: {symptom} at step {step}{paths and f', on {paths}'}. No model was written. "
            "Lower train.lr or the method's weight, or set train.clip_norm."
        )

    def get_state(self, step: int) -> dict[str, Any]:
        """Return the state after `step` as plain values. Raise DivergenceError if one is not finite."""
        return {"names": self.names, "pending": self._fetch_pending(step).tolist(), "rows": list(self.rows)}

    def load_state(self, state: dict[str, Any], device: torch.device) -> None:
        self.names = state["names"]
        self.rows = state["rows"]
        self.pending = [torch.tensor(values, device=device) for values in state["pending"]]

    def format_status(self) -> str:
        return f"loss {self.rows[-1]['loss']:.3f}" if self.rows else ""

    def to_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows).round(5)


def write_metric_tables(metrics: pd.DataFrame, output_directory: Path) -> None:
    """Write the CSV files losses, discriminator, validation and pseudo_labels. An empty table still has its header."""
    count_columns = [name for name in metrics if name.startswith(PSEUDO_LABEL_PREFIX)]
    pseudo_labels = metrics.set_index("step")[count_columns].dropna(how="all")
    pseudo_labels.columns = [escape_formula(name.removeprefix(PSEUDO_LABEL_PREFIX)) for name in count_columns]
    losses = metrics.drop(columns=["discriminator_accuracy", VALIDATION_COLUMN, *count_columns], errors="ignore")
    texts = {
        "losses": losses.to_csv(index=False),
        "discriminator": metrics.reindex(columns=["step", "discriminator_accuracy"]).dropna().to_csv(index=False),
        "validation": metrics.reindex(columns=["step", VALIDATION_COLUMN]).dropna().to_csv(index=False),
        "pseudo_labels": pseudo_labels.to_csv(),
    }
    for name, text in texts.items():
        write_atomic(output_directory / f"{name}.csv", text.encode())
