"""The HTTP interface of the review page."""

import mimetypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from flask import Flask, Response, request, send_file
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import HTTPException

from halocline.counting.decisions import Decision, FrameNumber, create_decision
from halocline.errors import HaloclineError
from halocline.media.drawing import get_class_colour
from halocline.review.actions import ActionRequest, Name, build_decision
from halocline.review.clips import build_clip
from halocline.review.draft_labels import get_label_path, save_labels
from halocline.review.export import export_checked_frames
from halocline.review.media import MediaLocator, MissingMediaError, encode_jpeg, open_frame
from halocline.review.request_guard import add_security_headers, check_request_source
from halocline.review.season import summarise_sites
from halocline.review.session import ReviewSession, StaleRequestError, get_record
from halocline.review.table_updater import TableUpdater
from halocline.review.views import describe_deployment, describe_frame

SEASON_TIME_BUDGET_SECONDS = 0.3  # for counting, per request; the page asks again while deployments are pending
LOCK_HANDOVER_SECONDS = 0.001  # lets a waiting request take the session's lock
MAX_REQUEST_BYTES = 2**22
EXPORT_DIRECTORY = "reviewed"


class _FrameQuery(BaseModel):
    file: str
    frame: FrameNumber


class _UndoRequest(BaseModel):
    reviewer: Name
    id: str


class _LocateRequest(BaseModel):
    path: str = Field(min_length=1, pattern=r"^[^\x00]*$")


class ReviewApi:
    """`app` is the WSGI application for a results directory. Call `close` to leave its tables up to date."""

    def __init__(self, directory: Path, default_reviewer: str) -> None:
        self._default_reviewer = default_reviewer
        self._session = ReviewSession(directory)
        self._locator = MediaLocator(directory)
        self._label_path = get_label_path(directory)
        if self._label_path:
            self._locator.search_files(self._label_path.parent, self._session.results.manifest.inputs)
            save_labels(self._session.results)
        self._updater = TableUpdater(directory, len(self._session.results.deployments))
        if self._session.results.decisions.path.exists():  # An earlier server may have been killed before its update.
            self._updater.schedule_update()

        mimetypes.add_type("text/javascript", ".js")  # The Windows registry may say text/plain, which browsers refuse.
        self.app = app = Flask(__name__)
        app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
        app.before_request(check_request_source)
        app.after_request(add_security_headers)
        for error_type in (HaloclineError, ValidationError, HTTPException):
            app.register_error_handler(error_type, _describe_error)
        app.get("/")(self.get_page)
        app.get("/api/run")(self.get_run)
        app.get("/api/season")(self.get_season)
        app.get("/api/deployment")(self.get_deployment)
        app.get("/api/frame")(self.get_frame)
        app.get("/api/image")(self.get_image)
        app.get("/api/clip")(self.get_clip)
        app.get("/deployments.csv")(self.get_table)
        app.post("/api/decisions")(self.add_decision)
        app.post("/api/undo")(self.undo_decision)
        app.post("/api/locate")(self.locate_media)
        app.post("/api/export")(self.export_frames)

    def summarise_season(self) -> None:
        """Fill the cache of `get_season`. Run it in a thread while the user opens a browser."""
        with suppress(HaloclineError):  # The page's own request reports it.
            for index in count():
                with self._lock_session() as session:
                    if index >= len(session.results.deployments):
                        return
                    session.load_summary(index)
                time.sleep(LOCK_HANDOVER_SECONDS)

    def close(self) -> None:
        self._updater.close()

    def get_page(self) -> Response:
        return self.app.send_static_file("index.html")

    def get_run(self) -> dict[str, Any]:
        with self._lock_session() as session:
            results = session.results
            return {
                "directory": str(results.directory.absolute()),
                "label_file": self._label_path and str(self._label_path),
                "model": results.manifest.model_name,
                "thresholds": results.manifest.rule.get_thresholds(np.arange(len(results.classes))).tolist(),
                "reviewer": self._default_reviewer,
                "classes": results.classes,
                "colours": [get_class_colour(label) for label in range(len(results.classes))],
                "tables_pending": self._updater.is_pending,
                "tables_error": self._updater.error,
            }

    def get_season(self) -> dict[str, Any]:
        with self._lock_session() as session:
            deadline = time.monotonic() + SEASON_TIME_BUDGET_SECONDS
            total = len(session.results.deployments)
            summaries = [
                session.load_summary(index)
                for index in range(total)
                if index in session.summaries or time.monotonic() < deadline
            ]
            return {
                "classes": session.results.classes,
                "deployments": [{**summary, "arrivals": None} for summary in summaries],
                "pending_count": total - len(summaries),
                "sites": summarise_sites(summaries) if len(summaries) == total else [],
            }

    def get_deployment(self) -> dict[str, Any]:
        reviewer = " ".join(request.args.get("reviewer", "").split())
        with self._lock_session() as session:
            return describe_deployment(session, request.args["file"], request.args.get("class"), reviewer)

    def get_frame(self) -> dict[str, Any]:
        query = _FrameQuery.model_validate(request.args.to_dict())
        with self._lock_session() as session:
            return describe_frame(session, query.file, query.frame)

    def get_image(self) -> Response:
        query = _FrameQuery.model_validate(request.args.to_dict())
        with self._lock_session() as session:
            counts, frame_index = session.find_frame(query.file, query.frame)
        record = get_record(counts, frame_index)
        frame = counts.data.frames.iloc[frame_index]
        size = (int(frame["width"]), int(frame["height"]))
        image = open_frame(self._locator.find_file(record), record.is_video, query.frame, float(frame["seconds"]), size)
        return Response(encode_jpeg(image), mimetype="image/jpeg")

    def get_clip(self) -> dict[str, Any]:
        query = _FrameQuery.model_validate(request.args.to_dict())
        with self._lock_session() as session:
            counts, frame_index = session.find_frame(query.file, query.frame)
            classes = session.results.classes
        record = get_record(counts, frame_index)
        if not record.is_video:
            raise HaloclineError(f"{record.name} is not a video.")
        return {"frames": build_clip(self._locator.find_file(record), counts, frame_index, classes)}

    def get_table(self) -> Response:
        path = self._session.results.directory / "deployments.csv"
        self._updater.schedule_update()  # Another server may have decisions that are not in the tables yet.
        self._updater.update_tables()
        return send_file(BytesIO(path.read_bytes()), "text/csv", as_attachment=True, download_name=path.name)

    def add_decision(self) -> dict[str, Any]:
        action = ActionRequest.model_validate(request.get_json())
        with self._lock_session() as session:
            decision = build_decision(session, action)
            self._record_decision(decision)
        return {"id": decision.id, "box_count": sum(len(series.boxes) for series in decision.series)}

    def undo_decision(self) -> dict[str, Any]:
        undo = _UndoRequest.model_validate(request.get_json())
        with self._lock_session() as session:
            if all(decision.id != undo.id for decision in session.results.decisions.active):
                raise StaleRequestError("That decision has already been undone.")
            self._record_decision(create_decision(undo.reviewer, "undo", target=undo.id))
        return {}

    def locate_media(self) -> dict[str, Any]:
        # Windows' "Copy as path" adds quotation marks.
        text = _LocateRequest.model_validate(request.get_json()).path.strip().strip('"')
        records = self._session.results.manifest.inputs
        found_count, missing_count = self._locator.search_files(Path(os.path.expanduser(text)), records)  # noqa: PTH111
        return {"found_count": found_count, "missing_count": missing_count}

    def export_frames(self) -> dict[str, Any]:
        request.get_json()
        with self._lock_session() as session:
            results = copy(session.results)  # A refresh replaces its attributes and does not modify them.
        directories = (results.directory.absolute() / EXPORT_DIRECTORY / str(number) for number in count(1))
        directory = next(path for path in directories if not path.exists())
        return {"frame_count": export_checked_frames(results, self._locator, directory), "directory": str(directory)}

    def _record_decision(self, decision: Decision) -> None:
        """Call it with the session's lock."""
        self._session.results.decisions.append(decision)
        self._updater.schedule_update()
        if self._label_path:
            self._session.refresh()
            save_labels(self._session.results)

    @contextmanager
    def _lock_session(self) -> Iterator[ReviewSession]:
        with self._session.lock:
            self._session.refresh()
            yield self._session


def _describe_error(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return {"error": f"Invalid `{'.'.join(map(str, first['loc']))}`: {first['msg']}."}, 400
    if isinstance(error, MissingMediaError):
        return {"error": str(error), "is_missing_media": True}, 404
    return {"error": str(error)}, 409 if isinstance(error, StaleRequestError) else 400
