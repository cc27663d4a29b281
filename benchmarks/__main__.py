"""`python -m benchmarks [NAME …] [-S KEY=YAML …]` prints one Markdown table for each benchmark. Linux only."""

import re
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pydantic import validate_call
from ruamel.yaml import YAML

from benchmarks.registry import BENCHMARKS


def describe_hardware() -> str:
    import torch

    from halocline.runtime.devices import choose_device, choose_precision
    from halocline.runtime.environment import get_core_count

    device = choose_device()
    cpu_model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu_name = cpu_model[1] if cpu_model else "a CPU"
    cpu = f"{get_core_count()} cores of {cpu_name} ({torch.backends.cpu.get_cpu_capability()})"
    gpu = f"{torch.cuda.get_device_name(device)} and " if device.type == "cuda" else ""
    bf16 = "with bf16" if choose_precision("auto", device) == "bf16" else "no bf16"
    return f"{gpu}{cpu}, {bf16}, torch {torch.__version__}"


def print_table(name: str, directory: Path, options: dict[str, Any]) -> None:
    benchmark = BENCHMARKS.load(name)
    print(f"\n{name}: {benchmark.__doc__}\n", flush=True)
    for index, cells in enumerate(validate_call(benchmark)(directory, **options)):
        print(f"| {' | '.join(cells)} |", flush=True)
        if index == 0:
            print("|" + " --- |" * len(cells))


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description="Print a Markdown table for each benchmark.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS.entries)}")
    parser.add_argument(
        "-S", dest="options", action="append", default=[], metavar="KEY=YAML", help="an argument of NAME's function"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS.entries]:
        parser.error(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(BENCHMARKS.entries)}.")
    pairs = (option.partition("=") for option in arguments.options)
    options = {key: YAML(typ="safe").load(value) for key, _, value in pairs}
    print(describe_hardware())
    for name in arguments.names or BENCHMARKS.entries:
        with tempfile.TemporaryDirectory() as directory:
            print_table(name, Path(directory), options)


if __name__ == "__main__":
    main()
