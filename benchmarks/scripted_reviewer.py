"""A reviewer that answers from labelled boxes, through the HTTP interface of the review page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from halocline.review.api import ReviewApi
from halocline.structures.boxes import compute_iou

MIN_IOU = 0.3  # a box with this overlap is on the animal
SUGGESTIONS_PER_VISIT = 3  # as on the page


def match_animals(boxes: np.ndarray, animals: np.ndarray, priorities: np.ndarray | float = 1) -> dict[int, int]:
    """Return the index of the box on each animal that has one. Each box is on at most one animal."""
    ious = compute_iou(animals[:, None], boxes.reshape(1, -1, 4))
    gains = (ious >= MIN_IOU) * (ious + priorities)
    pairs = zip(*linear_sum_assignment(gains, maximize=True), strict=True)
    return {int(animal): int(box) for animal, box in pairs if gains[animal, box]}


class ScriptedReviewer:
    """Follows the page's order of frames, for one class. It uses the labels of the displayed frame only."""

    def __init__(self, api: ReviewApi) -> None:
        self._client = api.app.test_client()
        self._decision_count = 0

    def review_deployment(self, file: str, true_boxes: Sequence[np.ndarray]) -> int:
        """Review until the page asks for nothing more. Returns the number of decisions, confirmations included."""
        self._decision_count = 0
        suggestion_count = 0
        best_count = 0
        while True:
            deployment = self.send_request("deployment", query_string={"file": file})
            if deployment["best"] and deployment["best"]["count"] > best_count:
                best_count = deployment["best"]["count"]
                suggestion_count = 0
            upcoming = deployment["required"]
            if not upcoming and suggestion_count < SUGGESTIONS_PER_VISIT:
                upcoming = deployment["suggested"]
                suggestion_count += 1
            if not upcoming:
                return self._decision_count
            position = {"file": upcoming[0]["file"], "frame": upcoming[0]["frame"]}
            self._review_frame(position, true_boxes[position["frame"]], deployment["class"])

    def send_request(self, name: str, **arguments: Any) -> Any:
        response = self._client.open(f"/api/{name}", method="POST" if "json" in arguments else "GET", **arguments)
        if response.status_code != 200:
            raise RuntimeError(f"/api/{name} answered {response.status_code}: {response.text}")
        return response.json

    def _review_frame(self, position: dict[str, Any], animals: np.ndarray, class_name: str) -> None:
        """Reject the counted boxes that are on no animal, accept or draw the other animals, and confirm."""

        def decide(action: str, **fields: Any) -> None:
            self.send_request("decisions", json={"reviewer": "script", "action": action, **position, **fields})
            self._decision_count += 1

        while True:
            boxes = self.send_request("frame", query_string=position)["boxes"]
            boxes = [box for box in boxes if box["counted"] or box["proposed"]]
            is_counted = np.array([box["counted"] for box in boxes])
            matches = match_animals(np.array([box["box"] for box in boxes]), animals, 1 + 2 * is_counted)
            false_boxes = [box for index, box in enumerate(boxes) if box["counted"] and index not in matches.values()]
            missed_boxes = [boxes[index] for index in matches.values() if not is_counted[index]]
            undetected = [animal for index, animal in enumerate(animals.tolist()) if index not in matches]
            if false_boxes:
                scope = next((name for name in ("static_group", "track") if false_boxes[0][f"{name}_size"]), "box")
                decide("reject", scope=scope, box=false_boxes[0]["box"])
            elif missed_boxes:
                decide("accept", box=missed_boxes[0]["box"])
            elif undetected:
                decide("draw", box=undetected[0], **{"class": class_name})
            else:
                return decide("check", counted=[box for box in boxes if box["counted"]])


def review_from_labels(results_directory: Path, true_boxes: Mapping[str, Sequence[np.ndarray]]) -> dict[str, int]:
    """Review deployments of one video each, and rewrite the tables. Returns the number of decisions of each.

    `true_boxes` has, by deployment name, the (N, 4) animals of each frame.
    """
    api = ReviewApi(results_directory, "script")
    reviewer = ScriptedReviewer(api)
    while (season := reviewer.send_request("season"))["pending_count"]:
        pass
    decision_counts = {
        deployment["name"]: reviewer.review_deployment(deployment["file"], true_boxes[deployment["name"]])
        for deployment in season["deployments"]
    }
    api.close()
    return decision_counts
