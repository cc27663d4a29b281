import json
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from benchmarks.scripted_reviewer import review_from_labels
from halocline.media.image_source import open_image_source
from tests.helpers.datasets import read_set, run_ingest
from tests.helpers.results import read_columns, run_command
from tests.helpers.review import (
    CLASSES,
    FRAME_COUNT,
    LEAF,
    MISSED_FISH,
    VIDEO_NAME,
    get_fish_box,
    list_detections,
    write_dive,
)
from tests.helpers.video_files import parse_number, write_numbered_video

pytestmark = pytest.mark.integration


def get_image(client, frame, **options):
    return client.http.get("/api/image", query_string={"file": client.file, "frame": frame}, **options)


def test_review_settles_maxn_and_then_suggests_the_animal_with_a_low_score(client):
    assert client.read_columns("deployments", "maxn", "reviewed")[0] == ("2", "0")
    client.add_decision("reject", 30, LEAF, "static_group")
    assert client.read_frame_counts() == [0] * 20 + [1] * 60 + [0] * 20

    client.check_frame(0)
    deployment = client.get_json("deployment", **{"class": CLASSES[0]})
    assert (deployment["best"]["count"], deployment["remaining_count"]) == (0, 60)
    assert client.read_columns("deployments", "maxn", "reviewed")[0] == ("1", "0")

    client.check_frame(30)
    deployment = client.get_json("deployment", **{"class": CLASSES[0]})
    assert deployment["required"] == []
    (frame,) = [suggestion["frame"] for suggestion in deployment["suggested"]]
    client.add_decision("accept", frame, get_fish_box(frame, top=30))
    client.add_decision("draw", frame, MISSED_FISH, name=CLASSES[0])
    client.check_frame(frame)
    assert client.read_columns("deployments", "maxn", "video_frame", "reviewed")[0] == ("3", str(frame), "1")
    assert client.read_columns("maxn", "maxn")[0] == ("3",)
    assert (client.directory / "deployments_Points.txt").read_text().count("\n") == 1 + 3
    assert len(json.loads((client.directory / "detections.json").read_text())["annotations"]) == 60 + 2


def test_a_new_species_is_in_the_tables_only_while_a_box_has_it(client):
    client.add_decision("classify", 30, get_fish_box(30), "track", "=Lutjanus  typo")
    assert client.read_columns("deployments", "class", "maxn")[2] == ("'=Lutjanus typo", "1")
    client.add_decision("classify", 40, get_fish_box(40), "track", "Lutjanus fulvus")
    client.add_decision("classify", 60, get_fish_box(60, top=30), "track", "lutjanus FULVUS")
    # The second fish is below the threshold, and naming it does not count it.
    assert client.read_columns("deployments", "class", "maxn")[2:] == [("Lutjanus fulvus", "1")]
    assert ("Lutjanus fulvus", "60") in client.read_columns("tracks", "class", "frames")


def test_undo_restores_the_tables_and_only_appends(client):
    expected = client.read_frame_counts()
    first = client.add_decision("reject", 30, get_fish_box(30), "track")
    second = client.check_frame(30)
    before = (client.directory / "decisions.jsonl").read_bytes()
    for decision in (second, first):
        assert client.get_json("deployment")["last_decision"]["id"] == decision["id"]
        assert client.get_json("deployment", reviewer="other")["last_decision"] is None
        client.post_json("undo", id=decision["id"])
    client.post_json("undo", status=409, id=first["id"])
    assert client.read_frame_counts() == expected
    assert (client.directory / "decisions.jsonl").read_bytes().startswith(before)


def test_a_track_decision_leaves_other_checked_frames_alone(client):
    client.check_frame(55)
    client.add_decision("reject", 30, get_fish_box(30), "track")
    client.add_decision("accept", 60, get_fish_box(60, top=30), "track")
    assert client.read_frame_counts() == [1] * 50 + [2] * 20 + [1] * 30
    states = [box["state"] for box in client.get_json("frame", frame=55)["boxes"]]
    assert states == ["accepted", "rejected", "accepted"]


def test_a_box_drawn_over_a_counted_one_is_another_animal(client):
    client.add_decision("draw", 30, np.add(get_fish_box(30), 0.5).tolist(), name=CLASSES[0])
    assert client.read_frame_counts()[29:32] == [2, 3, 2]


def test_decisions_hold_at_another_threshold_and_with_another_model(client, tmp_path):
    client.add_decision("reject", 30, LEAF, "static_group")
    client.add_decision("draw", 55, MISSED_FISH, name=CLASSES[1])
    client.add_decision("accept", 90, LEAF)
    client.check_frame(55)
    client.api.close()
    assert "Review decisions applied: 4." in run_command("count", client.directory, "--threshold", 0.2)
    assert client.read_frame_counts()[48:57] == [1, 1, 2, 2, 2, 2, 2, 1, 2]  # The server keeps that threshold.
    run_command("count", client.directory, "--threshold", 0.95)
    assert np.flatnonzero(client.read_frame_counts()).tolist() == [55, 90]

    def list_other_detections(number):
        """Shifted boxes in another order, with the missed fish in the wrong class, and a new false positive."""
        rows = [[0, 0.95, *MISSED_FISH], [0, 0.7, 2, 2, 8, 8]] * (50 <= number < 60) + list_detections(number)
        return [[label, score, *np.add(box, 0.7)] for label, score, *box in rows]

    write_dive(tmp_path, list_other_detections)
    counts = client.read_frame_counts()
    assert (counts[10], counts[30], counts[54], counts[55], counts[90]) == (0, 1, 3, 1, 1)
    assert client.read_frame_counts(f"'{CLASSES[1]}")[55] == 1
    (shown,) = client.get_json("frame", frame=90)["boxes"]
    client.add_decision("reject", 90, shown["box"])
    assert client.read_frame_counts()[90] == 0


def test_a_second_server_sees_the_first_and_cannot_confirm_an_outdated_frame(client, connect):
    other = connect(client.directory)
    displayed = other.get_json("frame", frame=30)["boxes"]
    client.add_decision("reject", 30, LEAF)
    assert "another tab" in other.add_decision("check", 30, counted=displayed, status=409)["error"]
    other.check_frame(30)
    assert client.get_json("deployment")["best"]["count"] == 1


def test_the_audit_corrects_mean_count_in_the_table(client):
    client.add_decision("reject", 30, LEAF, "static_group")
    columns = ("audited_frames", "mean_count_low", "mean_count_corrected", "mean_count_high")
    for index in range(30):
        if index == 19:
            assert client.read_columns("deployments", *columns)[0] == ("19", "", "", "")
        frame = client.get_json("deployment")["audit_upcoming"][0]["frame"]
        if 50 <= frame < 70:
            client.add_decision("accept", frame, get_fish_box(frame, top=30))
        client.check_frame(frame)
    count, low, estimate, high = map(float, client.read_columns("deployments", *columns)[0])
    assert count >= 30
    assert 0.5 < low < min(estimate, 0.8) <= max(estimate, 0.8) < high < 1.1  # The detector alone gives 1.6.


def test_the_scripted_reviewer_reaches_the_true_maxn(results):
    animals = [np.array([row[2:] for row in list_detections(n)[1:]]).reshape(-1, 4) for n in range(FRAME_COUNT)]
    assert review_from_labels(results, {"<i>=dive": animals}) == {"<i>=dive": 3}
    assert read_columns("deployments", "maxn", "maxn_static", "reviewed", directory=results)[0] == ("2", "0", "1")


def test_images_and_clips_show_the_requested_frames(client):
    for frame in (0, 37, 99):
        assert parse_number(open_image_source(Image.open(BytesIO(get_image(client, frame).data)))) == frame
    clip = client.get_json("clip", frame=60)["frames"]
    assert clip[0]["offset"] == pytest.approx(-2, abs=0.05)
    assert clip[-1]["offset"] == pytest.approx(39 / 25, abs=0.2)
    assert [len(each["boxes"]) for each in clip] == [1 + (20 <= round(60 + 25 * each["offset"]) < 80) for each in clip]


def test_a_moved_video_is_found_by_its_content_and_no_other_file_is_served(client, connect, tmp_path):
    (tmp_path / "drive" / "day 1").mkdir(parents=True)
    shutil.move(tmp_path / "videos" / VIDEO_NAME, tmp_path / "drive" / "day 1" / "renamed.mp4")
    assert "has moved" in get_image(client, 5).json["error"]
    write_numbered_video(tmp_path / "videos" / VIDEO_NAME, range(1, FRAME_COUNT + 1))
    assert "has changed" in get_image(client, 5).json["error"]
    assert client.post_json("locate", path=str(tmp_path / "videos")) == {"found_count": 0, "missing_count": 1}
    assert "no such file" in client.post_json("locate", status=400, path=str(tmp_path / "absent"))["error"]
    assert client.post_json("locate", path=f'"{tmp_path / "drive"}"') == {"found_count": 1, "missing_count": 0}
    assert get_image(connect(client.directory), 5).mimetype == "image/jpeg"

    client.file = str(tmp_path / "videos" / VIDEO_NAME)
    assert get_image(client, 5).status_code == 409
    assert client.http.get("/static/../api.py").status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "localhost.example.org:8642"},
        {"Origin": "http://example.org"},
        {"Origin": "http://localhost:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_hosts_and_origins_are_refused(client, headers):
    assert get_image(client, 5, headers=headers).status_code == 403
    body = {"reviewer": "x", "action": "reject", "file": VIDEO_NAME, "frame": 5, "box": LEAF}
    assert client.http.post("/api/decisions", json=body, headers=headers).status_code == 403
    assert client.http.post("/api/decisions", data=json.dumps(body), content_type="text/plain").status_code == 415
    assert not (client.directory / "decisions.jsonl").exists()


def test_invalid_requests_get_a_message_and_record_nothing(client):
    for status, cause, arguments in [
        (409, "Frame 100", ("reject", 100, LEAF)),
        (409, "changed", ("reject", 5, MISSED_FISH)),
        (400, "requires `box`", ("reject", 5)),
        (400, "no static group", ("reject", 30, get_fish_box(30), "static_group")),
        (400, "no area", ("draw", 5, [100, 100, 120, 120], "box", "fish")),
        (400, "`class`", ("classify", 5, LEAF, "box", " ")),
        (400, "`frame`", ("reject", 10**30, LEAF)),
    ]:
        assert cause in client.add_decision(*arguments, status=status)["error"]
    assert "No frame" in client.post_json("export", status=400)["error"]
    assert not (client.directory / "decisions.jsonl").exists()


def test_ingest_reads_the_exported_frames(client, tmp_path):
    client.add_decision("reject", 30, LEAF, "static_group")
    client.add_decision("draw", 30, MISSED_FISH, name="wrasse")
    client.check_frame(30)
    client.check_frame(5)
    assert client.post_json("export") == {"frame_count": 2, "directory": str(client.directory / "reviewed" / "1")}
    images = sorted((client.directory / "reviewed").rglob("*.jpg"))
    assert sorted(parse_number(open_image_source(path)) for path in images) == [5, 30]

    run_command("review", client.directory, "--export", tmp_path / "videos" / "set", error="inside the source")
    run_command("review", client.directory, "--export", tmp_path / "set")
    labels = read_set(run_ingest(tmp_path / "set", train=["reviewed"]))
    assert sorted(map(sorted, labels.values())) == [[], [(CLASSES[0], *get_fish_box(30)), ("wrasse", *MISSED_FISH)]]
