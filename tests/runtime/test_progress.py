from halocline.runtime.progress import track_progress


def test_progress_is_plain_lines_without_a_terminal(capsys, monkeypatch):
    clock = iter([0, 20, 25, 60])
    monkeypatch.setattr("halocline.runtime.progress.monotonic", lambda: next(clock))
    assert list(track_progress("abc", 3, "Work", lambda: "loss 1")) == ["a", "b", "c"]
    assert capsys.readouterr().out.splitlines() == [
        "Work: 1/3 in 0:00:20, ETA 0:00:40 loss 1",
        "Work: 3/3 in 0:01:00, ETA 0:00:00 loss 1",
    ]
