import sys
from pathlib import Path

import pytest

from halocline.io.atomic import open_atomic, remove_partial_files, write_atomic


@pytest.mark.parametrize("name", ["a" * 255, "魚" * 85])
def test_a_name_of_255_bytes_is_written(tmp_path, name):
    write_atomic(tmp_path / name, b"content")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: b"content"}


def test_concurrent_writers_do_not_mix(tmp_path):
    path = tmp_path / "a"
    with open_atomic(path) as outer:
        outer.write(b"outer")
        outer.flush()
        write_atomic(path, b"the inner writer")
        assert path.read_bytes() == b"the inner writer"
        outer.write(b" writer")
    assert path.read_bytes() == b"outer writer"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_keeps_the_old_content_and_names_the_file(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="No space") as raised, open_atomic(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert str(raised.value).endswith(repr(str(path)))
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_only_the_partial_files_of_one_path_are_removed(tmp_path):
    with pytest.raises(FileNotFoundError), open_atomic(tmp_path / "a"), open_atomic(tmp_path / "b"):
        remove_partial_files(tmp_path / "a")
    assert list(tmp_path.iterdir()) == [tmp_path / "b"]


def test_replacing_is_retried_on_windows_while_the_target_is_open(tmp_path, monkeypatch):
    errors = [PermissionError(), PermissionError()]
    replace = Path.replace

    def replace_unless_open(source, target):
        if errors:
            raise errors.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(sys, "platform", "win32")
    write_atomic(tmp_path / "a", b"content")
    assert (tmp_path / "a").read_bytes() == b"content"
