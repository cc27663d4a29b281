"""The decisions file of a results directory: one JSON line per decision of a reviewer, only ever appended to.

A decision refers to a file by its content, to a frame by its number, to a box by its coordinates and to a class by its
name. It holds no detection or track id, so it applies to the detections of any model. docs/review.md has the format.
"""

import codecs
import json
import os
import secrets
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from halocline.counting.manifest import STORE_NAME
from halocline.errors import HaloclineError

DECISIONS_NAME = "decisions.jsonl"
FORMAT_VERSION = 1
LOCK_TIMEOUT_SECONDS = 10
# Ends the fragment that a killed writer left, which distinguishes it from a line that was damaged later.
INTERRUPTED_SUFFIX = b" <interrupted>"

Scope = Literal["box", "track", "static_group"]
FrameNumber = Annotated[int, Field(ge=-1, lt=2**31)]  # -1 for an image that has one page
Coordinate = Annotated[float, Field(ge=-1e7, le=1e7)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, allow_inf_nan=False)


class FrameReference(_Record):
    file: str  # its name at the time, for people; `fingerprint` identifies it
    fingerprint: str
    number: FrameNumber
    seconds: float | None = None
    width: int = Field(gt=0, lt=2**31)
    height: int = Field(gt=0, lt=2**31)


class BoxSeries(_Record):
    """Boxes of one class in one file, in frame order."""

    file: str
    fingerprint: str
    class_name: str | None = Field(None, alias="class", min_length=1)  # None leaves the class as it is
    boxes: list[tuple[FrameNumber, Coordinate, Coordinate, Coordinate, Coordinate]]  # frame, x1, y1, x2, y2


class Decision(_Record):
    """One line of the file.

    `accept` says that its boxes are animals, `reject` that they are not, and `classify` only names their class.
    `check` says that its boxes are all of the animals in `frame`. `undo` withdraws the decision `target`.
    """

    version: Literal[1]
    id: str
    time: str  # ISO 8601, with the UTC offset
    reviewer: str
    action: Literal["accept", "reject", "classify", "check", "undo"]
    scope: Scope | None = None  # what the reviewer selected; `series` lists its boxes
    frame: FrameReference | None = None  # the frame that was displayed
    every: int = Field(1, ge=1)  # of `predict`: boxes at most this many frames apart were consecutive
    series: list[BoxSeries] = []
    target: str | None = None

    @model_validator(mode="after")
    def _require_fields(self) -> Self:
        name = "target" if self.action == "undo" else "frame"
        if getattr(self, name) is None:
            raise ValueError(f"`{name}` is missing")
        if self.action in ("accept", "check", "classify") and not all(item.class_name for item in self.series):
            raise ValueError("`class` is missing")
        return self

    def get_fingerprints(self) -> set[str]:
        return {item.fingerprint for item in (self.frame, *self.series) if item}


def create_decision(reviewer: str, action: str, **fields: Any) -> Decision:
    """Return a decision with a new id and the current time. `fields` are other attributes of `Decision`."""
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    header = {"version": FORMAT_VERSION, "id": secrets.token_hex(8), "time": time, "reviewer": reviewer}
    return Decision.model_validate({**header, "action": action, **fields})


class DecisionLog:
    """The decisions of a results directory. Any number of processes may read and append at once.

    Attributes:
        active: The decisions that have not been undone, in the order of the file.
        by_fingerprint: The same, for each file that they refer to.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / DECISIONS_NAME
        self.active: list[Decision] = []
        self.by_fingerprint: dict[str, list[Decision]] = {}
        self._lock_path = directory / STORE_NAME / "decisions.lock"
        self._file_version: tuple[int, int] | None = None
        self._parsed_lines: dict[bytes, Decision] = {}

    def refresh(self) -> bool:
        """Read the file if it has changed, and return whether it has."""
        try:
            status = self.path.stat()
            file_version = (status.st_size, status.st_mtime_ns)
            if file_version == self._file_version:
                return False
            content = self.path.read_bytes()
        except FileNotFoundError:
            if self._file_version is None:
                return False
            file_version = None
            content = b""
        except OSError as error:
            raise HaloclineError(f"Cannot read {self.path} ({error.strerror}). Make it readable.") from None

        decisions = self._parse_lines(content)
        undone_ids = {decision.target for decision in decisions if decision.action == "undo"}
        # Keying by id drops the repeated lines of two concatenated copies of the file.
        unique = {item.id: item for item in decisions if item.action != "undo" and item.id not in undone_ids}
        self.active = list(unique.values())
        self.by_fingerprint = {}
        for decision in self.active:
            for fingerprint in decision.get_fingerprints():
                self.by_fingerprint.setdefault(fingerprint, []).append(decision)
        self._file_version = file_version
        return True

    def append(self, decision: Decision) -> None:
        """Write `decision` through to the disk. It appears in `active` after the next `refresh`."""
        line = decision.model_dump_json(by_alias=True, exclude_none=True).encode() + b"\n"
        try:
            with FileLock(self._lock_path, timeout=LOCK_TIMEOUT_SECONDS), self.path.open("a+b") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                if file.read(1) not in (b"", b"\n"):
                    file.seek(0)
                    last_line = file.read().removeprefix(codecs.BOM_UTF8).rpartition(b"\n")[2]
                    line = (b"\n" if _is_json(last_line) else INTERRUPTED_SUFFIX + b"\n") + line
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise HaloclineError(
                f"The decision was not saved: cannot write {self.path} ({error.strerror or error}). "
                "Check its permissions and the free space, and repeat the decision."
            ) from None

    def _parse_lines(self, content: bytes) -> list[Decision]:
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise HaloclineError(f"{self.path} is encoded as UTF-16. Save it as UTF-8.")
        lines = content.splitlines()
        if lines and not content.endswith(b"\n") and not _is_json(lines[-1]):
            lines.pop()  # Its writer was killed, or has not finished.
        decisions = []
        for line_number, raw_line in enumerate(lines, 1):
            line = raw_line.removeprefix(codecs.BOM_UTF8).strip()
            if not line or line.endswith(INTERRUPTED_SUFFIX.strip()):
                continue
            if line not in self._parsed_lines:
                self._parsed_lines[line] = _parse_decision(line, f"{self.path}, line {line_number}")
            decisions.append(self._parsed_lines[line])
        return decisions


def _parse_decision(line: bytes, location: str) -> Decision:
    try:
        return Decision.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("version",) and isinstance(first["input"], int) and first["input"] > FORMAT_VERSION:
            raise HaloclineError(
                f"{location} has format {first['input']}; this Halocline reads {FORMAT_VERSION}. Upgrade it."
            ) from None
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise HaloclineError(f"{location} is not a decision ({cause}). Restore that line or delete it.") from None


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
