"""Nested boxes, tracks, flickers and static groups, on detections whose true identities are known."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import tracking
from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.counts import count_deployment, summarise_deployment
from halocline.counting.manifest import CountingRule
from halocline.counting.results import open_results
from halocline.counting.verdicts import ACCEPTED, REJECTED
from tests.helpers.results import read_columns, run_command

CLASSES = ["wrasse", "snapper", "shark"]
FRAME_COUNT = 120
CHAPTER_LENGTH = 40


def make_box(x, y, label=0, score=0.9, width=80, height=40):
    return [label, score, x, y, x + width, y + height]


def load_video(frames, frame_rate=10):
    write_results(Path("out"), [record_video("a.mp4", frames, frame_rate)], CLASSES)
    results = open_results(Path("out"))
    return results.load_deployment(results.deployments[0])


def count_frames(frames, frame_rate=10, raw=False):
    """Return (frames, classes): the counts at a threshold of 0.5."""
    return count_deployment(load_video(frames, frame_rate), CountingRule(0.5, raw), len(CLASSES)).frame_counts


def simulate_scene():
    """Return each frame's true boxes, by identity. No shark appears."""
    frames = []
    for time in range(FRAME_COUNT):
        animals = {0: make_box(1500, 900), 1: make_box(1700, 900)}  # static distractors
        if time >= 10:  # Two wrasses cross head-on, the smaller wholly in front of the larger, at a chapter boundary.
            animals[2] = make_box(100 + 12 * time, 300, width=120, height=60)
            animals[3] = make_box(1060 - 12 * time, 310)
        if 25 <= time < 100:  # A snapper crosses their path.
            animals[4] = make_box(700, 10 * time - 240, label=1)
        if 70 <= time < 90:  # A fast snapper, whose consecutive boxes do not overlap.
            animals[5] = make_box(90 * (time - 70), 1000, label=1)
        frames.append(animals)
    return frames


def write_chapters(frames):
    chapters = [
        record_video(f"GX{number:02}0123.MP4", frames[start : start + CHAPTER_LENGTH])
        for number, start in enumerate(range(0, FRAME_COUNT, CHAPTER_LENGTH), 1)
    ]
    write_results(Path("out"), chapters, CLASSES)


def test_perfect_detections_give_exact_metrics_and_tracks():
    true_frames = simulate_scene()
    write_chapters([list(animals.values()) for animals in true_frames])
    run_command("count", "out")
    columns = ("class", "maxn", "file", "video_frame", "elapsed_seconds", "first_arrival_seconds", "mean_count")
    assert read_columns("deployments", *columns, "maxn_static") == [
        ("wrasse", "4", "GX010123.MP4", "10", "1.0", "0.0", f"{(2 * 120 + 2 * 110) / 120:.6g}", "2"),
        ("snapper", "2", "GX020123.MP4", "30", "7.0", "2.5", f"{(75 + 20) / 120:.6g}", "0"),
        ("shark", "0", "", "", "", "", "0.0", "0"),
    ]
    assert sorted(read_columns("tracks", "class", "start_seconds", "end_seconds", "frames", "static_group")) == [
        ("snapper", "2.5", "9.9", "75", ""),
        ("snapper", "7.0", "8.9", "20", ""),
        ("wrasse", "0.0", "11.9", "120", "0"),
        ("wrasse", "0.0", "11.9", "120", "1"),
        ("wrasse", "1.0", "11.9", "110", ""),
        ("wrasse", "1.0", "11.9", "110", ""),
    ]
    results = open_results(Path("out"))
    counts = count_deployment(results.load_deployment(results.deployments[0]), results.manifest.rule, len(CLASSES))
    scene = [np.array([[identity, *row[2:]] for identity, row in animals.items()]) for animals in true_frames]
    assert tracking.compute_hota(counts, scene) == pytest.approx(1)


@pytest.mark.parametrize("every", [1, 6, 30])
def test_perfect_detections_with_varying_scores_give_exact_maxn_and_first_arrival(every):
    random = np.random.default_rng(0)
    scene = tracking.generate_visits(random)[::every]
    _, counts = tracking.count_chapters(Path("out"), tracking.detect_perfectly(scene, random), 30 / every)
    true_counts = np.array(list(map(len, scene)))
    assert counts.frame_counts.max() == true_counts.max()
    assert (counts.frame_counts > 0).argmax() == (true_counts > 0).argmax()


def test_misses_duplicates_and_flickers_leave_the_empty_stretch_empty_and_hota_high():
    random = np.random.default_rng(0)
    scene = tracking.generate_visits(random)
    raw_counts, counts = tracking.count_chapters(Path("out"), tracking.detect_noisily(scene, random), 30)
    true_counts = np.array(list(map(len, scene)))
    empty_stretch = slice((true_counts > 0).argmax())
    assert raw_counts.frame_counts[empty_stretch].any()
    assert not counts.frame_counts[empty_stretch].any()
    assert abs(counts.frame_counts.max() - true_counts.max()) <= 1 < raw_counts.frame_counts.max() - true_counts.max()
    assert tracking.compute_hota(counts, scene) > 0.75


@pytest.mark.parametrize("every", [1, 10])
def test_an_overlapping_school_with_unsteady_scores_is_not_undercounted(every):
    random = np.random.default_rng(0)
    frames = tracking.detect_perfectly(tracking.generate_school(random, 9 * every)[::every], random)
    for rows in frames:
        rows[:, 1] = random.uniform(0.3, 0.8, len(rows))
    raw_counts, counts = tracking.count_chapters(Path("out"), frames, 30 / every)
    assert counts.frame_counts.sum() >= 0.98 * raw_counts.frame_counts.sum()


def test_an_animal_counts_from_its_first_confident_frame_and_a_wavering_box_never():
    frames = [
        [make_box(10 * time, 100, score=0.9 if time >= 20 else 0.1), make_box(900, 900, score=0.3 + 0.3 * (time % 2))]
        for time in range(40)
    ]
    assert count_frames(frames)[:, 0].tolist() == [0] * 20 + [1] * 20


def test_a_burst_of_false_boxes_is_no_school():
    frames = [[make_box(10 * time, 100)] for time in range(20)]
    frames[10] += [make_box(90 * index, 800) for index in range(20)]
    assert count_frames(frames)[:, 0].tolist() == [1] * 20


@pytest.mark.parametrize(("frame_rate", "offset"), [(1, 0), (30, 100)])
def test_a_species_that_follows_another_keeps_its_class(frame_rate, offset):
    frames = [[make_box(500, 500)]] * 60 + [[make_box(500 + offset, 500, label=1)]] * 20
    assert count_frames(frames, frame_rate).sum(0).tolist() == [60, 20, 0]


def test_nested_boxes_count_once_and_neighbours_do_not_merge():
    frame = [
        make_box(100, 100, width=200, height=100),
        make_box(110, 110, score=0.8),  # a part of the first
        make_box(80, 80, score=0.7, width=300, height=160),  # around the first
        make_box(102, 101, label=1, score=0.6, width=200, height=100),  # the first as another class
        make_box(200, 120, label=2, score=0.6),  # another class in front of the first
        make_box(250, 170, score=0.6, width=20, height=10),  # a far smaller animal in front of the first
        make_box(600, 100),
        make_box(630, 110, score=0.8),  # overlaps its neighbour by less than half
    ]
    assert count_frames([frame] * 5).tolist() == [[4, 0, 1]] * 5
    assert count_frames([frame] * 5, raw=True).tolist() == [[6, 1, 1]] * 5


def test_a_track_has_one_class():
    frames = [
        [make_box(10 * time, 100, score=0.6 if time in (3, 4) else 0.9), make_box(10 * time, 101, label=1, score=0.7)]
        for time in range(10)
    ]
    assert count_frames(frames).tolist() == [[1, 0, 0]] * 10


def test_a_flicker_does_not_count_unless_frames_are_far_apart():
    frames = [[make_box(10 * time, 100)] for time in range(10)]
    frames[4].append(make_box(900, 900))
    frames[5].append(make_box(1500, 300))
    for time in range(10):  # A low-score track that reaches the threshold once.
        frames[time].append(make_box(500, 600, score=0.9 if time == 4 else 0.1))
    assert count_frames(frames)[:, 0].tolist() == [1] * 10
    assert count_frames(frames, raw=True)[:, 0].max() == 3
    assert count_frames(frames, frame_rate=0.2)[:, 0].max() == 3


def test_a_school_of_several_hundred_is_counted_and_tracked():
    random = np.random.default_rng(0)
    corners = np.mgrid[0:1500:60, 0:800:50].reshape(2, -1).T + random.uniform(0, 20, (400, 2))
    frames = [
        [make_box(x + 8 * time, y, score=random.uniform(0.6, 1), width=50, height=25) for x, y in corners]
        for time in range(8)
    ]
    assert count_frames(frames)[:, 0].tolist() == [400] * 8
    run_command("count", "out")
    assert read_columns("tracks", "frames") == [("8",)] * 400


def test_a_static_group_spans_gaps_is_counted_and_excludes_passing_animals():
    random = np.random.default_rng(0)
    frames = [[make_box(15 * time, 500, score=0.95)] for time in range(100)]
    for time in (*range(20), *range(60, 100)):  # The animal passes over this position while nothing is detected there.
        frames[time].append(make_box(*random.normal((600, 500), 2), score=0.7))
    data = load_video(frames)
    detections = data.detections
    assert detections["static_group"].tolist() == np.where(detections["score"] == 0.7, 0, -1).tolist()

    def summarise():
        return summarise_deployment(count_deployment(data, CountingRule(0.5), len(CLASSES)), CLASSES)[0]

    assert (summarise()["maxn"], summarise()["maxn_static"]) == (2, 1)
    detections.loc[detections["static_group"] == 0, "decision"] = REJECTED
    assert (summarise()["maxn"], summarise()["maxn_static"]) == (1, 0)


def test_decisions_override_the_rule_and_a_checked_maximum_is_reviewed():
    frames = [[make_box(10 * time, 100)] for time in range(6)]
    frames[4].append(make_box(900, 900, score=0.1))
    data = load_video(frames)

    def summarise():
        row = summarise_deployment(count_deployment(data, CountingRule(0.5), len(CLASSES)), CLASSES)[0]
        return row["maxn"], row["video_frame"], row["reviewed"]

    assert summarise() == (1, 0, 0)
    data.frames.loc[2, "checked"] = True
    assert summarise() == (1, 2, 1)
    data.detections.loc[data.detections["score"] == 0.1, "decision"] = ACCEPTED
    assert summarise() == (2, 4, 0)
