"""Several processes that run one `halocline predict` command share its inputs, and give the results of one process."""

import multiprocessing
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from halocline.counting import prediction_run, sharding
from halocline.counting.store import DetectionStore
from tests.helpers.blobs import RED, render_rectangles, write_image, write_video
from tests.helpers.results import read_outputs

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]
FORK_CONTEXT = multiprocessing.get_context("fork")
TIMEOUT_SECONDS = 60


@pytest.fixture
def expected(predict, monkeypatch):
    """The outputs of one process for three videos and three parts of images."""
    monkeypatch.setattr(prediction_run, "CPU_IMAGES_PER_PART", 2)
    monkeypatch.setattr(sharding, "POLL_INTERVAL_SECONDS", 0.01)
    frames = [render_rectangles(192, 128, (RED, 20 + 4 * index, 40, 60 + 4 * index, 60)) for index in range(6)]
    for index, frame in enumerate(frames):
        write_image(f"in/image{index}.png", frame)
    for index in range(3):
        write_video(f"in/video{index}.mp4", frames[index:])
    predict("in", out="single")
    return read_outputs("single")


def run_pair(predict, killed_role=None, error=None):
    """Start a coordinator and then an assistant, which both hold a part before either commits one.

    Returns their exit codes, and the roles that committed each input, by its name.
    """
    has_coordinator = FORK_CONTEXT.Event()
    barrier = FORK_CONTEXT.Barrier(2)
    write_part = DetectionStore.write_part

    def run_process(role):
        commit_count = 0

        def write_logged_part(store, inputs, *arguments):
            nonlocal commit_count
            commit_count += 1
            if commit_count == 1:
                has_coordinator.set()
                barrier.wait(TIMEOUT_SECONDS)
                if role == killed_role:
                    os.kill(os.getpid(), signal.SIGKILL)
            write_part(store, inputs, *arguments)
            with Path("commits.log").open("a") as log:
                log.writelines(f"{entry.status.name} {role}\n" for entry in inputs)

        DetectionStore.write_part = write_logged_part
        predict("in", error=error if role == "coordinator" else None)
        assert Path("out/counts.csv").exists()

    processes = [FORK_CONTEXT.Process(target=run_process, args=[role]) for role in ("coordinator", "assistant")]
    for process in processes:
        process.start()
        assert has_coordinator.wait(TIMEOUT_SECONDS)
    for process in processes:
        process.join(TIMEOUT_SECONDS)
        process.kill()
    commits = [line.split() for line in Path("commits.log").read_text().splitlines()]
    assert set(Counter(name for name, _ in commits).values()) == {1}
    return [process.exitcode for process in processes], dict(commits)


def test_two_processes_analyse_each_input_once_and_give_the_results_of_one(predict, expected):
    exit_codes, roles = run_pair(predict)
    assert exit_codes == [0, 0]
    assert set(roles.values()) == {"coordinator", "assistant"}
    assert read_outputs() == expected


@pytest.mark.parametrize(
    ("killed_role", "expected_codes"), [("coordinator", [-signal.SIGKILL, 0]), ("assistant", [0, -signal.SIGKILL])]
)
def test_the_surviving_process_finishes_the_run(predict, expected, killed_role, expected_codes):
    exit_codes, roles = run_pair(predict, killed_role)
    assert exit_codes == expected_codes
    assert killed_role not in roles.values()
    assert read_outputs() == expected


def test_an_unreadable_image_in_another_process_is_reported_and_its_part_is_not_repeated(predict, expected):
    Path("in/image2.png").write_text("not an image")
    predict("in", out="single", error="1 of the inputs")
    exit_codes, roles = run_pair(predict, error="1 of the inputs")
    assert exit_codes == [0, 0]
    assert roles["image3.png"] == "assistant"
    assert read_outputs() == read_outputs("single")
