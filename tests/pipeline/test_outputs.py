"""The outputs of a stage that fails or is killed."""

import errno
import os
import resource
from pathlib import Path
from signal import SIGKILL, SIGTERM

import pytest

from halocline.errors import HaloclineError
from halocline.io.atomic import open_atomic
from halocline.pipeline.definitions import StageDefinition
from halocline.pipeline.outputs import check_dependencies_complete, guard_outputs, translate_os_errors
from tests.helpers.pipeline import list_outputs
from tests.helpers.processes import ForkedProcess, create_small_project, run_stage, run_training, signal_self


def test_a_full_disk_is_named_and_the_old_file_remains(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    with (
        pytest.raises(HaloclineError, match=r"a\.csv: No space left"),
        translate_os_errors([]),
        open_atomic(path) as file,
    ):
        file.write(b"new")
        raise OSError(errno.ENOSPC, "full")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_failure_keeps_the_previous_outputs_only_if_it_wrote_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [Path("first.csv"), Path("second.csv")]
    producer = StageDefinition("producer", [], [], [], [*files, Path("directory")], None)
    consumer = StageDefinition("consumer", [], [Path("directory/part")], [], [], None)
    with guard_outputs(producer):
        for file in (*files, Path("directory/part")):
            file.write_text("old")
            os.utime(file, (0, 0))
    with pytest.raises(ValueError), guard_outputs(producer):
        raise ValueError
    assert [file.read_text() for file in files] == ["old", "old"]
    check_dependencies_complete(consumer, [producer])

    with pytest.raises(ValueError), guard_outputs(producer):
        files[0].write_text("partial")
        raise ValueError
    assert not any(file.exists() for file in files)
    with pytest.raises(HaloclineError, match="directory is incomplete"):
        check_dependencies_complete(consumer, [producer])


def signal_after_writing_views(number):
    from halocline.media import sheets

    sheets.write_contact_sheet = lambda *_, **__: signal_self(number)


@pytest.mark.integration
@pytest.mark.parametrize(("number", "status"), [(SIGKILL, -SIGKILL), (SIGTERM, 128 + SIGTERM)])
def test_the_next_stage_rejects_incomplete_outputs(tmp_path, number, status):
    create_small_project(tmp_path)
    assert ForkedProcess(tmp_path, (signal_after_writing_views, number), (run_stage, "scg")).wait().status == status
    assert "Error in train: data/scg/views.parquet is incomplete" in run_training(tmp_path).output
    assert ForkedProcess(tmp_path, (run_stage, "scg"), (run_stage, "train")).wait().status == 0


@pytest.mark.integration
@pytest.mark.parametrize("name", ["scg", "stylize", "domain_labels", "calibrate"])
def test_a_full_disk_is_named_whichever_library_writes(project, name):
    limit = (resource.setrlimit, resource.RLIMIT_FSIZE, (2000, 2000))
    result = ForkedProcess(project.directory, limit, (run_stage, name)).wait()
    assert result.status == 1
    assert f"Error in {name}: Cannot write {list_outputs(name)[0]}" in result.output
    assert "Traceback" not in result.output
