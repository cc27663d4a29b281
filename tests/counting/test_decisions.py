import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.decisions import DecisionLog, create_decision
from halocline.counting.verdicts import ACCEPTED, REJECTED, UNDECIDED, resolve_verdicts
from halocline.errors import HaloclineError
from tests.helpers.blobs import CLASSES, render_school, write_image, write_video
from tests.helpers.results import read_columns, run_command
from tests.helpers.review import ReviewClient

# Written in format 1, which every later version must read with the same result.
FORMAT_1_PATH = Path(__file__).parent / "files" / "decisions-1.jsonl"
FRAME = {"file": "a.mp4", "fingerprint": "a.mp4", "number": 0, "width": 100, "height": 100}


def read_ids(directory=Path()):
    log = DecisionLog(directory)
    log.refresh()
    return [decision.id for decision in log.active]


@pytest.mark.parametrize(
    "resave",
    [bytes, lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n"), bytes.strip, lambda text: 2 * text],
)
def test_format_1_keeps_its_meaning(resave):
    frames = [[[0, 0.9, 10, 10, 30, 30], [0, 0.8, 100 + 5 * number, 10, 140 + 5 * number, 30]] for number in range(4)]
    write_results(Path("out"), [record_video("a.mp4", frames, 1)], ["fish"])
    Path("out/decisions.jsonl").write_bytes(resave(FORMAT_1_PATH.read_bytes()))
    assert "decisions not applied: 1." in run_command("count", "out")
    assert read_columns("counts", "fish", "wrasse") == [("0", "1"), ("1", "1"), ("0", "2"), ("1", "0")]
    assert read_columns("deployments", "class", "maxn", "reviewed") == [("fish", "1", "0"), ("wrasse", "2", "1")]


def test_a_write_that_is_cut_at_any_byte_loses_no_other_decision():
    log = DecisionLog(Path())
    first, cut, last = (create_decision("Zoë", "check", frame=FRAME) for _ in range(3))
    log.append(first)
    start = log.path.stat().st_size
    log.append(cut)
    content = log.path.read_bytes()
    for end in (*range(start, len(content), 5), len(content) - 2, len(content) - 1):
        log.path.write_bytes(content[:end])
        expected = [first.id, cut.id] if end == len(content) - 1 else [first.id]
        assert read_ids() == expected
        log.append(last)
        assert read_ids() == [*expected, last.id]
        assert log.path.read_bytes().startswith(content[:end])


def test_concurrent_writers_lose_nothing():
    series = [{"file": "a.mp4", "fingerprint": "a.mp4", "boxes": [[number, 1, 2, 3, 4] for number in range(1000)]}]
    decisions = [create_decision("x", "reject", frame=FRAME, series=series) for _ in range(16)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda decision: DecisionLog(Path()).append(decision), decisions))
    assert sorted(read_ids()) == sorted(decision.id for decision in decisions)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda line: line[:50], "line 1 is not a decision"),
        (lambda line: json.dumps(json.loads(line) | {"frame": None}), "`frame` is missing"),
        (lambda line: json.dumps(json.loads(line) | {"version": 2, "action": "merge"}), "format 2.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_line_is_an_error(change, message):
    first, *others = FORMAT_1_PATH.read_text().splitlines()
    Path("decisions.jsonl").write_text("\n".join([change(first), *others]))
    with pytest.raises(HaloclineError, match=message):
        read_ids()


@pytest.mark.parametrize("seed", range(20))
def test_verdicts_equal_a_replay_of_the_decisions(seed):
    random = np.random.default_rng(seed)
    decisions = []
    expected = {}
    for action in random.choice(["accept", "reject", "classify", "check"], 12).tolist():
        number = int(random.integers(2))
        name = None if action == "reject" else str(random.choice(["a", "b", "c"]))
        boxes = [(number, left, 0, left + 1, 1) for left in random.choice(4, random.integers(3), False).tolist()]
        series = [{"file": "a.mp4", "fingerprint": "a.mp4", "class": name, "boxes": boxes}]
        decisions.append(create_decision("x", action, frame=FRAME | {"number": number}, series=series))
        if action == "check":
            expected |= {box: (REJECTED, label) for box, (_, label) in expected.items() if box[0] == number}
        for box in boxes:
            verdict, label = expected.get(box, (UNDECIDED, None))
            is_checked = any(each.action == "check" and each.frame.number == number for each in decisions)
            verdict = {"reject": REJECTED, "classify": verdict}.get(action, ACCEPTED)
            expected[box] = (REJECTED if is_checked and verdict == UNDECIDED else verdict, name or label)
    file = resolve_verdicts(decisions, "a.mp4", 1)
    assert len(file.numbers) == len(expected)
    for number, box, verdict, label in zip(file.numbers, file.boxes, file.verdicts, file.labels, strict=True):
        expected_verdict, expected_name = expected[number, *box]
        assert verdict == expected_verdict
        assert verdict == REJECTED or file.classes[label] == expected_name


def test_decisions_survive_predict_with_a_renamed_video_and_another_frame_step(predict):
    write_video("in/a.mp4", [render_school(2)] * 31)
    predict("in", "--every", 3, "--draw", "none")
    client = ReviewClient(Path("out"), "a.mp4")
    client.add_decision("reject", 0, client.get_json("frame", frame=0)["boxes"][0]["box"], "track")
    client.add_decision("draw", 9, [150, 90, 170, 110], name=CLASSES[0])
    client.check_frame(9)
    client.api.close()

    shutil.move("in/a.mp4", "in/b.mp4")
    predict("in", "--every", 2, "--draw", "none")
    columns = ("maxn", "file", "video_frame", "elapsed_seconds", "mean_count", "frames", "reviewed")
    assert read_columns("deployments", *columns)[0] == ("2", "b.mp4", "9", "0.9", "1.0", "16", "1")


def test_still_images_are_reviewed_and_exported(predict):
    write_image("in/a.png", render_school(2))
    write_image("in/b.jpg", render_school(1))
    predict("in")
    client = ReviewClient(Path("out"), "a.png")
    assert client.http.get("/api/image?file=b.jpg&frame=-1").mimetype == "image/jpeg"
    client.add_decision("reject", -1, client.get_json("frame", frame=-1)["boxes"][0]["box"])
    client.check_frame(-1)
    assert [frame["file"] for frame in client.get_json("deployment")["unchecked"]] == ["b.jpg"]
    assert client.get_json("season")["deployments"][0]["checked_count"] == 1
    client.api.close()
    assert read_columns("detections", "image") == [("a.png",), ("b.jpg",)]
    run_command("review", "out", "--export", "set")
    assert [path.read_bytes() for path in Path("set").rglob("*.png")] == [Path("in/a.png").read_bytes()]
