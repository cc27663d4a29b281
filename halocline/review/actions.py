"""Turn what a reviewer did on the page into a decision."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, Field

from halocline.counting.counts import DeploymentCounts
from halocline.counting.decisions import (
    BoxSeries,
    Coordinate,
    Decision,
    FrameNumber,
    FrameReference,
    Scope,
    create_decision,
)
from halocline.counting.store import stack_boxes
from halocline.counting.verdicts import ACCEPTED, round_boxes
from halocline.errors import HaloclineError
from halocline.review.session import ReviewSession, StaleRequestError, get_record
from halocline.structures.boxes import compute_intersection

MAX_NAME_LENGTH = 200
MIN_DRAWN_SIDE = 1  # in pixels
_STALE_MESSAGE = "The boxes of this frame were changed by another tab or command. Look at it again."


def _normalise_name(text: str) -> str:
    name = " ".join(text.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
        raise ValueError(f"give 1 to {MAX_NAME_LENGTH} characters, and no control character")
    return name


Name = Annotated[str, AfterValidator(_normalise_name)]
Edges = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class DisplayedBox(BaseModel):
    box: Edges
    class_name: str = Field(alias="class")


class ActionRequest(BaseModel):
    """The body of `POST /api/decisions`."""

    reviewer: Name
    action: Literal["accept", "reject", "classify", "draw", "check"]
    file: str
    frame: FrameNumber
    scope: Scope = "box"
    box: Edges | None = None  # the selected or drawn box
    class_name: Name | None = Field(None, alias="class")
    counted: list[DisplayedBox] = []  # for `check`: every box that the page showed as counted


def build_decision(session: ReviewSession, request: ActionRequest) -> Decision:
    """Return the decision that `request` stands for, with the boxes of a track or static group listed."""
    counts, frame_index = session.find_frame(request.file, request.frame)
    classes = session.results.classes
    class_name = request.class_name and _match_class_name(request.class_name, classes)
    if request.action in ("classify", "draw") and not class_name:
        raise HaloclineError(f"The action {request.action!r} requires `class`.")
    boxes = round_boxes(stack_boxes(counts.data.detections))
    frame = _reference_frame(counts, frame_index)
    drawn = []
    if request.action == "check":
        rows = counts.select_boxes(frame_index)
        current = Counter((tuple(boxes[row].tolist()), classes[counts.labels[row]]) for row in rows)
        if current != Counter((item.box, item.class_name) for item in request.counted):
            raise StaleRequestError(_STALE_MESSAGE)
    elif request.box is None:
        raise HaloclineError(f"The action {request.action!r} requires `box`.")
    elif request.action == "draw":
        box = round_boxes(np.clip(request.box, 0, [frame.width, frame.height] * 2))
        if (box[2:] - box[:2]).min() < MIN_DRAWN_SIDE:
            raise HaloclineError(f"The box {request.box} has no area inside the frame. Draw it again.")
        drawn.append(_create_series(frame.file, frame.fingerprint, class_name, [[frame.number, *box.tolist()]]))
        # The counted boxes that it overlaps are accepted too, or it could be taken for a correction of one of them.
        rows = counts.select_boxes(frame_index)
        rows = rows[compute_intersection(boxes[rows], box) > 0]
        class_name = None
    else:
        rows = _select_scope(counts, frame_index, boxes, request)

    names = np.array(classes, object)[counts.labels[rows]]
    if class_name or request.action == "reject":
        names[:] = None if request.action == "reject" else class_name
    return create_decision(
        request.reviewer,
        "accept" if request.action == "draw" else request.action,
        scope=None if request.action == "check" else request.scope,
        frame=frame,
        every=session.results.get_frame_step(frame.fingerprint),
        series=_group_series(counts, rows, boxes[rows], names) + drawn,
    )


def _match_class_name(name: str, classes: Sequence[str]) -> str:
    """Return the class that `name` spells, ignoring case, spacing and Unicode form, or else `name`."""

    def get_key(text: str) -> str:
        return unicodedata.normalize("NFC", " ".join(text.split())).casefold()

    return name if name in classes else next((each for each in classes if get_key(each) == get_key(name)), name)


def _reference_frame(counts: DeploymentCounts, frame_index: int) -> FrameReference:
    record = get_record(counts, frame_index)
    frame = counts.data.frames.iloc[frame_index]
    return FrameReference(
        file=record.name,
        fingerprint=record.fingerprint,
        number=int(frame["frame"]),
        seconds=None if np.isnan(frame["seconds"]) else float(frame["seconds"]),
        width=int(frame["width"]),
        height=int(frame["height"]),
    )


def _select_scope(counts: DeploymentCounts, frame_index: int, boxes: np.ndarray, request: ActionRequest) -> np.ndarray:
    """Return the rows of the selected box, of its track, or of its static group."""
    detections = counts.data.detections
    frame_indices = detections["frame_index"].to_numpy()
    in_frame = frame_indices == frame_index
    selected = np.flatnonzero(in_frame)[(boxes[in_frame] == request.box).all(1)][:1]
    if not len(selected):
        raise StaleRequestError(_STALE_MESSAGE)
    if request.scope == "box":
        return selected
    ids = detections[request.scope].to_numpy()
    if ids[selected[0]] < 0:
        raise HaloclineError(f"This box is in no {request.scope.replace('_', ' ')}.")
    is_member = ids == ids[selected[0]]
    # A track may pass from one object to another, so it does not overrule what was seen in another checked frame.
    in_other_checked = counts.data.frames["checked"].to_numpy()[frame_indices] & ~in_frame
    if request.action == "accept":
        is_member &= ~in_other_checked
    elif request.action == "reject" and request.scope == "track":
        is_member &= ~(in_other_checked & (detections["decision"].to_numpy() == ACCEPTED))
    return np.flatnonzero(is_member)


def _group_series(counts: DeploymentCounts, rows: np.ndarray, boxes: np.ndarray, names: np.ndarray) -> list[BoxSeries]:
    """Return `rows` of the detections, with their `boxes` and class `names`, as one series per file and class."""
    frames = counts.data.frames.iloc[counts.data.detections["frame_index"].to_numpy()[rows]]
    groups: dict[tuple[int, str | None], list[list[float]]] = {}
    columns = (frames["chapter"].tolist(), names, frames["frame"].tolist(), boxes.tolist())
    for chapter, name, number, box in zip(*columns, strict=True):
        groups.setdefault((chapter, name), []).append([number, *box])
    chapters = counts.data.deployment.chapters
    return [
        _create_series(chapters[chapter].record.name, chapters[chapter].record.fingerprint, name, group)
        for (chapter, name), group in groups.items()
    ]


def _create_series(file: str, fingerprint: str, class_name: str | None, boxes: list[list[float]]) -> BoxSeries:
    return BoxSeries.model_validate({"file": file, "fingerprint": fingerprint, "class": class_name, "boxes": boxes})
