"""`compare --out` replaces only its own unedited files."""

import pytest

from halocline.comparison.output_directory import OutputDirectory
from halocline.errors import HaloclineError


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_own_files_are_replaced_until_they_are_edited(tmp_path):
    messages = []
    for text in ("first", "second"):
        OutputDirectory(tmp_path, messages.append).write_text("table.tex", text)
    assert read_files(tmp_path) == {"table.tex": "second"}
    assert messages == []

    output = OutputDirectory(tmp_path, messages.append)
    (tmp_path / "table.tex").write_text("edited while compare runs")
    for text in ("third", "fourth"):
        output.write_text("table.tex", text)
    assert read_files(tmp_path) == {"table.tex": "edited while compare runs", "table.2.tex": "fourth"}
    (message,) = messages
    assert "table.2.tex" in message


def test_links_directories_and_numbered_files_of_the_user_are_kept(tmp_path):
    (tmp_path / "table.md").symlink_to("missing.md")
    (tmp_path / "table.2.md").mkdir()
    (tmp_path / "table.3.md").write_text("the user's")
    OutputDirectory(tmp_path, print).write_text("table.md", "new")
    assert read_files(tmp_path) == {"table.3.md": "the user's", "table.4.md": "new"}
    assert (tmp_path / "table.md").is_symlink()


def test_a_log_is_replaced_only_if_it_is_complete_and_unedited(tmp_path):
    output = OutputDirectory(tmp_path, print)
    log_path = output.create_log("run")
    log_path.write_text("first attempt")
    output.record_log(log_path)
    assert output.create_log("run") == log_path
    assert output.create_log("run").name == "run.2.log"
    output.record_log(log_path)
    log_path.write_text("annotated")
    assert output.create_log("run").name == "run.3.log"
    assert log_path.read_text() == "annotated"


def test_a_corrupt_manifest_makes_no_file_replaceable(tmp_path):
    OutputDirectory(tmp_path, print).write_text("table.md", "first")
    (tmp_path / ".compare-manifest.json").write_text("{")
    OutputDirectory(tmp_path, print).write_text("table.md", "second")
    assert read_files(tmp_path) == {"table.md": "first", "table.2.md": "second"}


def test_the_tables_of_release_0_2_0_are_backed_up_and_then_replaced(tmp_path):
    old_files = {"runs.csv": "row,scg,seed,experiment,domain,class,metric,value\n", "table.tex": "possibly edited"}
    (tmp_path / "logs").mkdir()
    for name, text in old_files.items():
        (tmp_path / name).write_text(text)
    backups = {f"backup/{name}": text for name, text in old_files.items()}
    OutputDirectory(tmp_path, print)
    assert read_files(tmp_path) == old_files | backups
    OutputDirectory(tmp_path, print).write_text("table.tex", "new")
    assert read_files(tmp_path) == old_files | backups | {"table.tex": "new"}


def test_a_file_as_the_directory_is_an_error(tmp_path):
    (tmp_path / "out").write_text("the user's")
    with pytest.raises(HaloclineError, match="Pass another directory as --out"):
        OutputDirectory(tmp_path / "out", print)
