"""Regenerate the documentation's screenshot of `halocline review`: python -m benchmarks.screenshot

The videos are generated, and the detections are their true boxes with simulated errors.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.browser import launch_browser, press_keys, run_review_command
from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.manifest import Assignment
from halocline.counting.recount import recount_directory
from halocline.data.synthetic.scene import HEIGHT, WIDTH, Sprite, place_sprite, render_floor
from halocline.data.synthetic.shapes import ANIMALS, sample_stone
from halocline.data.synthetic.water import WATERS, render_underwater

SCREENSHOT_PATH = Path(__file__).parent.parent / "docs" / "images" / "review.jpg"
FRAME_RATE = 2
FRAME_COUNT = 90
ANIMAL_COUNT = 14
SITES = {"North reef": "type3", "South reef": "type1"}


def _move_sprite(sprite: Sprite, left: int) -> Sprite | None:
    """Return `sprite` with its left edge at `left`, or None if it would not be wholly in view."""
    right = left + sprite.alpha.shape[1]
    return replace(sprite, window=(sprite.window[0], slice(left, right))) if left >= 0 and right <= WIDTH else None


def _simulate_frames(seed: int, water: str) -> Iterator[tuple[Image.Image, list[list[float]]]]:
    """Yield images of animals that cross the view, and detections that include a stone."""
    random = np.random.default_rng(seed)
    floor = render_floor(random)
    stones = [place_sprite(random, sample_stone, (24, 50), margin=2) for _ in range(5)]
    for stone in stones:
        stone.paint(floor)
    labels = random.choice(len(ANIMALS), ANIMAL_COUNT, p=[0.15, 0.1, 0.15, 0.6])
    sprites = [place_sprite(random, list(ANIMALS.values())[label], (34, 60), margin=2) for label in labels]
    arrivals = random.uniform(-10, FRAME_COUNT - 20, ANIMAL_COUNT)
    scores = random.uniform(0.3, 1.2, ANIMAL_COUNT)
    for index in range(FRAME_COUNT):
        scene = floor.copy()
        rows = [[len(ANIMALS) - 1, random.uniform(0.6, 0.7), *stones[0].box]]
        for label, sprite, arrival, score in zip(labels, sprites, arrivals, scores, strict=True):
            if moved := _move_sprite(sprite, round(10 * (index - arrival))):
                moved.paint(scene)
                rows.append([label, min(0.98, score + random.normal(0, 0.03)), *moved.box])
        yield render_underwater(np.random.default_rng(seed), scene, WATERS[water]), rows


def write_demo_season(directory: Path, deployments_per_site: int = 1) -> Path:
    """Write videos and their results below `directory`, and return the results directory."""
    videos = []
    assignments = []
    for number, site in enumerate(list(SITES) * deployments_per_site, 1):
        name = f"GX01{number:04}.MP4"
        images, detections = zip(*_simulate_frames(number, SITES[site]), strict=True)
        with av.open(directory / name, "w") as container:
            stream = container.add_stream("libx264", rate=FRAME_RATE, options={"crf": "16", "preset": "veryfast"})
            stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode())
        videos.append(record_video(name, detections, FRAME_RATE, (WIDTH, HEIGHT)))
        assignments.append(Assignment(name, f"{site[0]}{number:02}", site))
    results = directory / "counts"
    write_results(results, videos, list(ANIMALS), paths={row.file: directory / row.file for row in assignments})
    recount_directory(results, assignments=assignments)
    return results


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        run_review_command(write_demo_season(Path(directory)), "--reviewer", "demo") as (_, address),
        launch_browser() as browser,
    ):
        page = browser.new_page(viewport={"width": 1100, "height": 700})
        page.goto(address)
        page.get_by_role("link", name="N01").click()
        page.locator("#boxes button", has_text="static").first.click()
        page.mouse.move(0, 0)
        press_keys(page, "Shift")  # Waits for the selection.
        SCREENSHOT_PATH.parent.mkdir(exist_ok=True)
        Image.open(BytesIO(page.screenshot())).convert("RGB").save(SCREENSHOT_PATH, quality=80, optimize=True)


if __name__ == "__main__":
    main()
