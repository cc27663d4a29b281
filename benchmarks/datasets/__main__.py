"""`python -m benchmarks.datasets NAME SOURCE --out DIR`."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from tabulate import tabulate

from benchmarks.datasets.build import BUILDERS, build_dataset
from halocline.errors import HaloclineError


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.datasets", description="Build a benchmark data set.")
    parser.add_argument("name", choices=BUILDERS)
    parser.add_argument("source", type=Path, help="the unpacked download, with its train/, valid/ and test/")
    parser.add_argument("--out", type=Path, required=True, help="a directory that does not exist yet")
    arguments = parser.parse_args()
    try:
        image_counts = build_dataset(arguments.name, arguments.source, arguments.out)
    except (HaloclineError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(tabulate([(domain, *counts) for domain, counts in image_counts.items()], ["domain", "images", "published"]))
    print("\nThis is not the published set byte for byte, so rerun every row that you compare. See docs/benchmarks.md.")


if __name__ == "__main__":
    main()
