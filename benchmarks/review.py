"""The speed of the review page in Chromium, on a season of detections and an hour of 1080p video."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import av
import numpy as np
from PIL import Image
from playwright.sync_api import Page

from benchmarks.browser import launch_browser, run_review_command
from benchmarks.counting import CLASSES, FRAME_RATE, simulate_frames
from benchmarks.registry import register_benchmark
from benchmarks.synthetic_results import FRAME_SIZE, record_video, write_results
from halocline.data.synthetic.scene import draw_scene
from halocline.data.synthetic.water import WATERS, render_underwater

VIDEO_FRAME_RATE = 30
GROUP_OF_PICTURES = 30
BOXES_PER_FRAME = 2
VIEWING_MILLISECONDS = 1000
# Presses a key, and returns the milliseconds until another frame has been drawn and the browser has painted it.
_TIME_KEY_PRESS = """key => new Promise(resolve => {
    const viewer = document.getElementById("viewer");
    const [start, previous] = [performance.now(), viewer.dataset.frame];
    const poll = () => viewer.dataset.frame && viewer.dataset.frame !== previous
        ? setTimeout(() => resolve(performance.now() - start)) : requestAnimationFrame(poll);
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    poll();
})"""


def write_long_video(path: Path, seconds: int) -> None:
    """Encode one second of a panning scene as H.264 at 15 Mbit/s, and repeat its packets."""
    random = np.random.default_rng(0)
    scene = render_underwater(random, draw_scene(random)[0], WATERS["type1"])
    pixels = np.asarray(scene.resize(FRAME_SIZE, Image.Resampling.BICUBIC)) // 8 * 7
    with av.open(path, "w") as container:
        options = {"preset": "superfast", "b": "15M", "maxrate": "15M", "bufsize": "4M", "g": str(GROUP_OF_PICTURES)}
        stream = container.add_stream("libx264", rate=VIDEO_FRAME_RATE, options=options | {"bf": "0"})
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        packets = []
        for index in range(GROUP_OF_PICTURES):
            noise = random.integers(8, size=pixels.shape, dtype=np.uint8)
            packets += stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, 4 * index, axis=1) + noise))
        packets += stream.encode()
        for index in range(seconds * VIDEO_FRAME_RATE):
            source = packets[index % len(packets)]
            packet = av.Packet(bytes(source))
            packet.stream = stream
            packet.time_base = source.time_base
            packet.pts = packet.dts = index
            packet.is_keyframe = source.is_keyframe
            container.mux(packet)


def write_season(directory: Path, deployment_count: int, detection_count: int, video_seconds: int) -> Path:
    """Write results whose first deployment is the long video. The others share the rest of the detections."""
    random = np.random.default_rng(0)
    write_long_video(directory / "long.mp4", video_seconds)
    long_video = record_video(
        "long.mp4", simulate_frames(random, video_seconds * FRAME_RATE, BOXES_PER_FRAME), FRAME_RATE
    )
    long_video.frames["frame"] *= VIDEO_FRAME_RATE // FRAME_RATE
    frame_count = -((len(long_video.detections) - detection_count) // ((deployment_count - 1) * BOXES_PER_FRAME))
    other = record_video("", simulate_frames(random, frame_count, BOXES_PER_FRAME), FRAME_RATE)
    names = [f"{index}.mp4" for index in range(1, deployment_count)]
    others = [other._replace(status=replace(other.status, key=name, name=name)) for name in names]
    write_results(directory / "results", [long_video, *others], CLASSES, paths={"long.mp4": directory / "long.mp4"})
    return directory / "results"


def time_key_presses(page: Page, key: str, press_count: int = 20) -> list[str]:
    """Return the median and the largest time from a key to the next frame, each after a look at the previous one."""
    times = []
    for _ in range(press_count):
        page.wait_for_timeout(VIEWING_MILLISECONDS)
        times.append(page.evaluate(_TIME_KEY_PRESS, key))
    return [f"{statistics.median(times):.0f}", f"{max(times):.0f}"]


@register_benchmark("review")
def measure_review(
    directory: Path, deployment_count: int = 100, detection_count: int = 1_000_000, video_seconds: int = 3600
) -> Iterator[list[str]]:
    """`halocline review` on a million detections in 100 deployments, one of them an hour of 1080p video (7 GB)"""
    results = write_season(directory, deployment_count, detection_count, video_seconds)
    yield ["step", "milliseconds (median)", "slowest of 20"]
    with launch_browser() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        start = perf_counter()
        with run_review_command(results) as (_, address):
            yield ["the command prints its address", f"{1000 * (perf_counter() - start):.0f}", ""]
            start = perf_counter()
            page.goto(address)
            for step, selector in (("the page is open", "#season"), ("it has every deployment", "#curves polyline")):
                page.wait_for_selector(f"{selector}:not([hidden])", state="attached")
                yield [step, f"{1000 * (perf_counter() - start):.0f}", ""]
            page.get_by_role("link", name="long", exact=True).click()
            page.wait_for_selector("#review")
            yield ["next listed frame (J)", *time_key_presses(page, "j")]
            yield ["next analysed frame (→)", *time_key_presses(page, "ArrowRight")]
            page.keyboard.press("m")
            page.wait_for_selector("[data-mode=audit][aria-pressed=true]")
            yield ["confirm, and next random frame (Enter)", *time_key_presses(page, "Enter")]
