"""The server's cached view of a results directory, which other processes may change at any time."""

from collections import OrderedDict
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from halocline.counting.corrections import NO_MATCH, count_with_decisions, find_frame_indices
from halocline.counting.counts import DeploymentCounts
from halocline.counting.decisions import Decision
from halocline.counting.manifest import MANIFEST_PATH, InputRecord
from halocline.counting.results import DeploymentData, Results, open_results
from halocline.errors import HaloclineError
from halocline.review.season import summarise_counts

CACHED_DEPLOYMENT_COUNT = 4


class StaleRequestError(HaloclineError):
    """A request about a file, frame or box that the results do not have, or no longer have."""


class ReviewSession:
    """Hold `lock`, and call `refresh`, before any other use. A deployment is identified by any of its file names."""

    def __init__(self, directory: Path) -> None:
        self.lock = RLock()
        self._manifest_path = directory / MANIFEST_PATH
        self._manifest_time = self._get_manifest_time()
        self._set_results(open_results(directory))

    def refresh(self) -> None:
        """Take up what `predict`, `count`, another server or this one has written."""
        if (manifest_time := self._get_manifest_time()) != self._manifest_time:
            results = open_results(self.results.directory)
            self._manifest_time = manifest_time
            if (results.manifest, results.store.statuses) != (self.results.manifest, self.results.store.statuses):
                self._set_results(results)
        previous_classes = self.results.classes
        previous_verdicts = self.results.verdicts
        if not self.results.refresh_decisions():
            return
        verdicts = self.results.verdicts
        for index, deployment in enumerate(self.results.deployments):
            fingerprints = (chapter.record.fingerprint for chapter in deployment.chapters)
            if self.results.classes != previous_classes or any(
                verdicts.get(fingerprint) is not previous_verdicts.get(fingerprint) for fingerprint in fingerprints
            ):
                self._counts.pop(index, None)
                self.summaries.pop(index, None)

    def find_deployment(self, file: str) -> int:
        if file not in self._positions:
            raise StaleRequestError(f"{file} is not among the inputs of {self.results.directory}. Reload the page.")
        return self._positions[file][0]

    def find_frame(self, file: str, number: int) -> tuple[DeploymentCounts, int]:
        """Return the counts of the deployment that has this frame, and the frame's row."""
        counts = self.load_counts(self.find_deployment(file))
        if len(counts.data.frames):
            (index,) = find_frame_indices(counts.data.frames, np.array([self._positions[file][1]]), np.array([number]))
            if index != NO_MATCH:
                return counts, int(index)
        raise StaleRequestError(f"Frame {number} of {file} is not among the analysed frames. Reload the page.")

    def load_counts(self, index: int) -> DeploymentCounts:
        if index not in self._data:
            self._data[index] = self.results.load_deployment(self.results.deployments[index])
        self._data.move_to_end(index)
        if len(self._data) > CACHED_DEPLOYMENT_COUNT:
            self._counts.pop(self._data.popitem(last=False)[0], None)
        if index not in self._counts:
            self._counts[index] = count_with_decisions(self.results, self._data[index])
        return self._counts[index]

    def load_summary(self, index: int) -> dict[str, Any]:
        if index not in self.summaries:
            self.summaries[index] = summarise_counts(self.load_counts(index), self.results.classes)
        return self.summaries[index]

    def find_last_decision(self, index: int, reviewer: str) -> Decision | None:
        """Return the latest decision of `reviewer` in a deployment that has not been undone."""
        fingerprints = {chapter.record.fingerprint for chapter in self.results.deployments[index].chapters}
        for decision in reversed(self.results.decisions.active):
            if decision.reviewer == reviewer and not fingerprints.isdisjoint(decision.get_fingerprints()):
                return decision
        return None

    def _set_results(self, results: Results) -> None:
        self.results = results
        self.summaries: dict[int, dict[str, Any]] = {}  # by deployment index
        self._data: OrderedDict[int, DeploymentData] = OrderedDict()
        self._counts: dict[int, DeploymentCounts] = {}
        self._positions = {
            chapter.record.name: (index, chapter_index)
            for index, deployment in enumerate(results.deployments)
            for chapter_index, chapter in enumerate(deployment.chapters)
        }

    def _get_manifest_time(self) -> int | None:
        return self._manifest_path.stat().st_mtime_ns if self._manifest_path.is_file() else None


def get_record(counts: DeploymentCounts, frame_index: int) -> InputRecord:
    """Return the input that has a frame."""
    return counts.data.deployment.chapters[counts.data.frames["chapter"].to_numpy()[frame_index]].record
