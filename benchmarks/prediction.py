"""The memory of `halocline predict` as its input grows, and its results when several processes share a run."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.counting import write_season
from benchmarks.footage import FRAME_RATE, Footage, VideoFormat
from benchmarks.registry import register_benchmark
from benchmarks.scratch import ROOT, Project
from halocline.counting.results_directory import TABLE_NAMES
from halocline.runtime.launch import build_rendezvous_arguments

# The frame size changes only the decoder's buffers, and an hour of 1080p would take 9 GB of disk.
H264_360P = VideoFormat("libx264", (640, 360), 1_000_000, {"preset": "veryfast"})
DEFAULT_MODEL = ROOT / "models/detector.safetensors"
POLL_INTERVAL_SECONDS = 0.05


@register_benchmark("predict_memory")
def measure_prediction_memory(
    directory: Path,
    model: Path = DEFAULT_MODEL,
    photographs: Path | None = None,
    minutes: tuple[int, ...] = (1, 60),
    every: int = 30,
    box_counts: tuple[int, ...] = (1000, 1_000_000),
) -> Iterator[list[str]]:
    """`halocline predict` on one 640×360 video of 30 frames a second, and `count` on one deployment"""
    if not model.exists():
        yield [f"Skipped: {model} does not exist. Run `make run`."]
        return
    footage = Footage(directory, photographs)
    yield ["command", "input", "CPU seconds", "peak memory (MB)"]
    for length in minutes:
        frame_count = 60 * FRAME_RATE * length
        video = footage.get_video(H264_360P, frame_count)
        command = ["predict", str(model.absolute()), str(video), f"--every={every}", f"--out=results{length}"]
        outcome = Project(directory).run("python", "-m", "halocline", *command)
        title = f"{length} min, {frame_count // every:,} frames analysed"
        yield ["`predict`", title, f"{outcome.cpu_seconds:.0f}", f"{outcome.megabytes:.0f}"]
    for box_count in box_counts:
        write_season(directory / f"season{box_count}", 1, box_count, 10)
        outcome = Project(directory).run("python", "-m", "halocline", "count", f"season{box_count}")
        yield ["`count`", f"{box_count:,} stored boxes", f"{outcome.cpu_seconds:.0f}", f"{outcome.megabytes:.0f}"]


@register_benchmark("predict_shared")
def measure_shared_prediction(
    directory: Path,
    model: Path = DEFAULT_MODEL,
    photographs: Path | None = None,
    video_count: int = 8,
    frame_count: int = 300,
) -> Iterator[list[str]]:
    """One `halocline predict` command on several 640×360 videos, with one thread in each process"""
    if not model.exists():
        yield [f"Skipped: {model} does not exist. Run `make run`."]
        return
    video = Footage(directory / "footage", photographs).get_video(H264_360P, frame_count)
    (directory / "videos").mkdir()
    for index in range(video_count):
        (directory / f"videos/{index}.mp4").hardlink_to(video)
    predict = ["-m", "halocline", "predict", str(model.absolute()), str(directory / "videos"), "--out"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *build_rendezvous_arguments()]

    def read_tables(name: str) -> list[bytes]:
        return [(directory / name / table).read_bytes() for table in TABLE_NAMES]

    def run_processes(name: str, launcher: list[str], process_count: int, kill_first: bool) -> float:
        command = ["env", "OMP_NUM_THREADS=1", *launcher, *predict, str(directory / name)]
        start = time.perf_counter()
        processes = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) for _ in range(process_count)]
        while kill_first and processes[0].poll() is None:
            if len(list((directory / name).glob("store/*/*.frames.parquet"))) >= video_count // 2:
                processes[0].kill()
            time.sleep(POLL_INTERVAL_SECONDS)
        if [bool(process.wait()) for process in processes] != [kill_first, *[False] * (process_count - 1)]:
            raise RuntimeError(f"{command} exited with {[process.returncode for process in processes]}.")
        return time.perf_counter() - start

    yield ["processes", "seconds", "tables have the bytes of one process's"]
    for name, launcher, process_count, kill_first in (
        ("one", [sys.executable], 1, False),
        ("two", [sys.executable], 2, False),
        ("two, under torchrun", torchrun, 1, False),
        ("two, of which one is killed halfway", [sys.executable], 2, True),
    ):
        seconds = run_processes(name, launcher, process_count, kill_first)
        yield [name, f"{seconds:.1f}", "yes" if read_tables(name) == read_tables("one") else "NO"]
