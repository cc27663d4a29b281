"""The ingest stage: read a data set, write its tables and print a summary."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from halocline.data.dataset import DataSet
from halocline.data.inspection.duplicates import describe_role_duplicates
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.data.reading import Reading, read_tables
from halocline.data.unused import find_unused_data
from halocline.errors import HaloclineError
from halocline.structures.problems import Problem, write_problems
from halocline.structures.tables import FRAME_DIRECTORY, get_frame_file, write_classes, write_split

_MAX_WARNINGS = 5  # about unused data


def ingest(
    data: DataSet | Path,
    domains: Mapping[str, Sequence[str]],
    classes: Sequence[str] | None,
    output_directory: Path,
    expected: Iterable[Sequence[Any]] = (),
) -> None:
    """Write classes.json, problems.csv and each role's tables and video frames. See `read_tables` for the arguments."""
    data = data if isinstance(data, DataSet) else DataSet(data)
    for index in (data.index, data.target_catalog.index):
        if output_directory.resolve().is_relative_to(index.root.resolve()):
            cause = f"{index.root} contains the output directory {output_directory}"
            raise HaloclineError(f"{index.key}: {cause}. Give the data set its own directory.")
    data.frames.parent_directory = output_directory
    with closing(data.frames):
        fingerprints = Fingerprints(data.index.root, data.frames.files)
        reading = read_tables(data, domains, classes, fingerprints.add_image, expected)
        images_by_role = {role: split.images for role, split in reading.splits.items()}
        leak_warnings = [f"WARNING: {text}" for text in describe_role_duplicates(fingerprints, images_by_role)]
        unused = find_unused_data(data, reading)
        output_directory.mkdir(parents=True, exist_ok=True)
        problem_file = output_directory / "problems.csv"
        write_problems([*reading.problems, *unused], problem_file)
        if domains.get("train") and reading.splits["train"].boxes.empty:
            found = ", ".join(reading.found_classes)
            cause = f"only {found}, and none is in data.classes" if found else "no usable box"
            raise HaloclineError(f"data.train has {cause}. Check the domains, and see {problem_file}.")
        write_classes(reading.classes, output_directory / "classes.json")
        for role, split in reading.splits.items():
            shutil.rmtree(output_directory / role / FRAME_DIRECTORY, ignore_errors=True)
            write_split(split, output_directory / role)
        data.frames.export_frames(
            (path, get_frame_file(output_directory / role, sha256))
            for role, split in reading.splits.items()
            for path, sha256 in zip(split.images["path"], split.images["sha256"], strict=True)
            if path in data.frames.files
        )
    print(*_format_summary(reading, unused, problem_file), *leak_warnings, sep="\n")


def _format_summary(reading: Reading, unused: list[Problem], problem_file: Path) -> Iterator[str]:
    classes = reading.classes
    splits = reading.splits
    for role, split in splits.items():
        if len(split.images):
            boxes = "" if role == "adapt" else f", {len(split.boxes):,} boxes"
            yield f"{role}: {len(split.images):,} images{boxes} from {', '.join(split.images.domain.unique())}"
    yield f"classes: {', '.join(classes)}"
    for label in sorted(set(range(len(classes))) - set(splits["train"].boxes.label)):
        yield (
            f"WARNING: class {classes[label]!r} has no training box, so it will never be detected. "
            f"The training labels have: {', '.join(reading.found_classes)}."
        )
    for role, split in splits.items():
        if split.extra_classes:
            names = ", ".join(split.extra_classes)
            yield f"WARNING: data.{role} has classes that data.train lacks, which will score 0: {names}."
    test_images = splits["test"].images
    for domain in test_images.domain[~test_images.labelled].unique():
        yield f"WARNING: labels of the test domain {domain!r} are missing. Training can run, but evaluation will fail."
    for problem in reading.problems:
        if problem.file == "params.yaml":
            yield f"WARNING: {problem.problem}. {problem.fix}."
    for problem in unused[:_MAX_WARNINGS]:
        yield f"WARNING: {problem.action}: {problem.file}: {problem.problem}. {problem.fix}."
    if action_counts := Counter(problem.action for problem in [*reading.problems, *unused]):
        counts = ", ".join(f"{action} ({count:,})" for action, count in action_counts.items())
        yield f"problems: {counts}; see {problem_file}"
