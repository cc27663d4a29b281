"""Training and detection in this checkout against another, such as a release. It takes about three minutes.

python -m benchmarks.regression OTHER_CHECKOUT [--rounds 2] [--steps 40]
"""

import json
import shutil
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from benchmarks.scratch import ROOT, Project
from benchmarks.synthetic_dataset import write_dataset

TIMER_SCRIPT = Path(__file__).with_name("regression_timer.py")
BATCH_SIZE = 4


def measure_checkouts(directory: Path, other_checkout: Path, round_count: int, steps: int) -> list[list[object]]:
    """Return a row per measurement: its name, the other checkout's best time, this one's, and their ratio.

    Both run DeepAll with the other checkout's default parameters, on 1920×1080 JPEGs, in alternating order. Both
    detect with the weights that the other checkout trained.
    """
    data = write_dataset(directory / "set", (1920, 1080), {"train": steps * BATCH_SIZE, "test": steps})
    checkouts = [str(other_checkout), str(ROOT)]
    projects = [Project(directory / name) for name in ("other", "this")]
    for project, checkout in zip(projects, checkouts, strict=True):
        Project(directory).run("python", "-m", "halocline", "init", str(project.directory), PYTHONPATH=checkout)
    train = {"steps": steps, "batch_size": BATCH_SIZE, "warmup_steps": 0}
    projects[0].set(data=data, method="deepall", extras=[], scg={"enabled": False}, train=train)
    shutil.copy(projects[0].directory / "params.yaml", projects[1].directory)
    for project, checkout in zip(projects, checkouts, strict=True):
        project.run("dvc", "repro", "domain_labels", PYTHONPATH=checkout)

    model_path = projects[0].directory / "models/weights.safetensors"
    samples: list[list[dict[str, float]]] = [[], []]
    for round_index in range(round_count):
        for index in (1, 0) if round_index % 2 else (0, 1):
            command = ["python", "-P", str(TIMER_SCRIPT), str(steps), str(model_path), str(directory / "set/test")]
            output = projects[index].run(*command, PYTHONPATH=checkouts[index]).output
            samples[index].append(json.loads(output.splitlines()[-1]))
    rows: list[list[object]] = []
    for name in samples[0][0]:
        other_seconds, seconds = (min(sample[name] for sample in side) for side in samples)
        rows.append([name, 1000 * other_seconds, 1000 * seconds, seconds / other_seconds])
    return rows


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.regression", description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a checkout of Halocline 0.2.0 or later")
    parser.add_argument("--rounds", type=int, default=2, help="the best of this many runs is reported")
    parser.add_argument("--steps", type=int, default=40, help="training steps, and images to detect in; at least 4")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        rows = measure_checkouts(Path(directory), arguments.checkout.resolve(), arguments.rounds, arguments.steps)
    print(tabulate(rows, ["milliseconds", str(arguments.checkout), "this checkout", "ratio"], "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main()
