"""The error of MaxN and MeanCount against the labels, on videos made from the sites of the reef data set.

python -m benchmarks.count_accuracy MODEL REEF_DIRECTORY [--sites 9862 9870 9894] [--frame-rate 10] [--every 1]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import av
import numpy as np

from benchmarks.scripted_reviewer import review_from_labels
from halocline.counting.corrections import count_with_decisions
from halocline.counting.results import open_results
from halocline.media.images import load_image

TEST_SITES = ("9862", "9870", "9894")


def read_site(site_directory: Path) -> tuple[list[Path], list[np.ndarray]]:
    """Return a site's image paths in order of name, and each image's (N, 4) labelled boxes as x1, y1, x2, y2."""
    document = json.loads((site_directory / "annotations.json").read_bytes())
    images = sorted(document["images"], key=lambda image: image["file_name"])
    boxes: dict[int, list[list[float]]] = {image["id"]: [] for image in images}
    for annotation in document["annotations"]:
        x, y, width, height = annotation["bbox"]
        boxes[annotation["image_id"]].append([x, y, x + width, y + height])
    paths = [site_directory / image["file_name"] for image in images]
    return paths, [np.array(boxes[image["id"]], float).reshape(-1, 4) for image in images]


def encode_video(path: Path, image_paths: Sequence[Path], frame_rate: int) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=frame_rate, options={"crf": "18", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = load_image(image_paths[0]).shape[:2]
        for image_path in image_paths:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(load_image(image_path))))
        container.mux(stream.encode())


def predict_sites(arguments: argparse.Namespace, directory: Path) -> dict[str, list[np.ndarray]]:
    """Write `directory/results`, with a deployment per site. Returns each one's labelled boxes by frame number."""
    (directory / "videos").mkdir()
    true_boxes = {}
    for site in arguments.sites:
        name = f"site_{site}"
        image_paths, true_boxes[name] = read_site(arguments.reef_directory / name)
        encode_video(directory / "videos" / f"{name}.mp4", image_paths, arguments.frame_rate)
    command = [sys.executable, "-m", "halocline", "predict", arguments.model, directory / "videos"]
    options = ["--out", directory / "results", "--every", str(arguments.every), "--draw", "none", "--fp32"]
    subprocess.run(list(map(str, [*command, *options])), check=True, stdout=subprocess.DEVNULL)
    return true_boxes


def compute_frame_counts(results_directory: Path, raw: bool) -> dict[str, np.ndarray]:
    """Return each deployment's count in each analysed frame, with any decisions applied."""
    results = open_results(results_directory)
    results.manifest.rule = replace(results.manifest.rule, raw=raw)
    frame_counts = {}
    for deployment in results.deployments:
        counts = count_with_decisions(results, results.load_deployment(deployment))
        frame_counts[deployment.name] = counts.frame_counts.sum(1)
    return frame_counts


def format_table(true_counts: dict[str, np.ndarray], rules: dict[str, dict[str, np.ndarray]]) -> Iterator[list[str]]:
    """Yield a header, a row per site, and the summed absolute errors. `rules` has each rule's counts by site."""
    metrics = (("MaxN", np.max, ".0f"), ("MeanCount", np.mean, ".2f"))
    yield ["site", *(f"{metric}: {source}" for metric, _, _ in metrics for source in ("labels", *rules))]
    for site in true_counts:
        sources = (true_counts, *rules.values())
        yield [site, *(format(compute(counts[site]), spec) for _, compute, spec in metrics for counts in sources)]
    cells = ["summed error"]
    for _, compute, spec in metrics:
        cells.append("")
        for counts in rules.values():
            cells.append(format(sum(abs(compute(counts[site]) - compute(true_counts[site])) for site in counts), spec))
    yield cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model that was not trained on --sites")
    parser.add_argument("reef_directory", type=Path, help="the directory that holds site_9862 and the other sites")
    parser.add_argument("--sites", nargs="+", default=TEST_SITES)
    parser.add_argument("--frame-rate", type=int, default=10, help="of the videos; the data set states none")
    parser.add_argument("--every", type=int, default=1, help="the option of `halocline predict`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        true_boxes = predict_sites(arguments, Path(directory))
        results_directory = Path(directory, "results")
        rules = {
            "--raw": compute_frame_counts(results_directory, raw=True),
            "default": compute_frame_counts(results_directory, raw=False),
        }
        decision_counts = review_from_labels(results_directory, true_boxes)
        rules["reviewed"] = compute_frame_counts(results_directory, raw=False)
    true_counts = {site: np.array(list(map(len, boxes))) for site, boxes in true_boxes.items()}
    for index, cells in enumerate(format_table(true_counts, rules)):
        print(f"| {' | '.join(cells)} |")
        if index == 0:
            print("|" + " --- |" * len(cells))
    print("\nThe reviewer's decisions:", ", ".join(f"{site} {count}" for site, count in decision_counts.items()))


if __name__ == "__main__":
    main()
