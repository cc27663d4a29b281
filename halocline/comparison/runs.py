"""One cell of the grid: a row with a seed, and its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halocline.comparison.rows import Row

SUMMARY_PATH = Path("metrics/summary.json")


@dataclass
class Run:
    row: Row
    seed: int
    name: str  # of the DVC experiment; it ends with the fingerprint
    summary: dict[str, Any] | None = None  # the content of SUMMARY_PATH, once the run has succeeded
    error: str | None = None
    seconds: float | None = None  # None if an earlier command completed the run

    @property
    def fingerprint(self) -> str:
        return self.name.rpartition("-")[2]
