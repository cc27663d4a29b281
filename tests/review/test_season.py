from itertools import combinations

import numpy as np
import pytest

from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.manifest import Assignment
from halocline.counting.recount import recount_directory
from halocline.review.season import compute_rarefaction


def test_rarefaction_is_the_mean_over_all_subsets():
    presence = np.random.default_rng(0).random((6, 9)) < 0.3
    expected = [
        np.mean([presence[list(rows)].any(0).sum() for rows in combinations(range(6), size)]) for size in range(7)
    ]
    assert compute_rarefaction(presence) == pytest.approx(expected)


def test_the_season_has_maxn_and_curves_by_site(tmp_path, connect):
    def record_arrivals(name, *arrivals):
        """Each of `arrivals` is a label and the second from which that animal is in view."""
        rows = [[label, 0.9, 200 * index, 0, 200 * index + 50, 50] for index, (label, _) in enumerate(arrivals)]
        return record_video(name, (rows[: sum(time <= now for _, time in arrivals)] for now in range(61)), 1)

    videos = [record_arrivals("a.mp4", (0, 10), (0, 30), (1, 50)), record_arrivals("b.mp4", (0, 20))]
    write_results(tmp_path, [*videos, record_arrivals("c.mp4")], ["fish", "crab"])
    sites = {"a": "north", "b": "north", "c": "south", "lost": "south"}
    recount_directory(tmp_path, assignments=[Assignment(f"{name}.mp4", name, site) for name, site in sites.items()])
    client = connect(tmp_path, "c.mp4")
    (frame,) = client.get_json("deployment")["required"]  # An empty deployment asks for one frame.
    client.check_frame(frame["frame"])
    while (season := client.get_json("season"))["pending_count"]:
        pass

    north, south = season["sites"]
    assert (north["mean_maxn"], north["max_maxn"], north["occurrences"]) == ([1.5, 0.5], [2, 1], [2, 1])
    assert [north["maxn_by_time"][second][1] for second in (9, 11, 21, 31, 60)] == [0, 0.5, 1, 1.5, 2]
    assert [north["species_by_time"][second][1] for second in (9, 11, 21, 31, 60)] == [0, 0.5, 1, 1, 1.5]
    assert (north["reviewed"], south["reviewed"], south["deployment_count"]) == ([False] * 2, [True] * 2, 1)
    assert season["deployments"][3]["problems"] == ["lost.mp4 is not among the inputs"]
