"""Convert a data set: read it as ingest does, and write it in another format."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from halocline.data.conversion_source import ConversionSource, open_conversion_source
from halocline.data.reading import Reading, read_tables
from halocline.data.unused import find_unused_data
from halocline.errors import HaloclineError
from halocline.formats.labels import Box
from halocline.formats.writers.dataset import SourceImage, WriteSummary, get_writer_class, write_dataset
from halocline.formats.writers.output_directory import check_output_directory, create_scratch_directory
from halocline.structures.problems import Problem
from halocline.structures.tables import BOX_COLUMNS, NO_TRACK, parse_frame_name


def convert_dataset(
    source_path: Path,
    format_name: str,
    output_directory: Path,
    domains: Sequence[str] = (),
    unlabelled_as_empty: bool = False,
) -> WriteSummary:
    """Write each domain of the source as a subset of a new data set.

    Args:
        source_path: A project, a data set's directory, a directory inside one, or a label file.
        format_name: One of `list_writable_formats()`.
        output_directory: A new or empty directory outside the source.
        domains: The domains to convert. The default is all.
        unlabelled_as_empty: Whether an image without labels, beside labelled ones, has no objects.
    """
    get_writer_class(format_name)
    check_output_directory(output_directory, [source_path])
    source = open_conversion_source(source_path, domains, unlabelled_as_empty)
    data_set = source.data_set
    roots = {data_set.index.root, data_set.target_catalog.index.root}
    check_output_directory(output_directory, [path for root in roots for path in _list_linked_directories(root)])
    with create_scratch_directory(output_directory) as data_set.frames.parent_directory, closing(data_set.frames):
        labelled_names = [name for name in source.roles if name not in source.adapt_names]
        # In the role `test`, images are read as they are: none is excluded, and labels are optional.
        reading = read_tables(data_set, {"test": labelled_names, "adapt": sorted(source.adapt_names)}, source.classes)
        subsets = _collect_images(source, reading)
        if all(image.boxes is None for images in subsets.values() for image in images):
            cause = f" ({reading.problems[0].file}: {reading.problems[0].problem})" if reading.problems else ""
            raise HaloclineError(f"{source_path} has no labelled image{cause}. Check it with `halocline inspect`.")
        unused = find_unused_data(data_set, reading) if source.is_whole else []
        unlabelled_names = {image.name for images in subsets.values() for image in images if image.boxes is None}
        problems = [
            problem
            for problem in [*source.problems, *reading.problems, *unused]
            if problem.file not in unlabelled_names and not problem.action.startswith("kept, but")
        ]
        summary = write_dataset(subsets, format_name, output_directory, reading.classes, source.roles)
    return summary._replace(notes=[*_summarise_problems(problems), *summary.notes])


def _list_linked_directories(root: Path) -> Iterator[Path]:
    """Yield `root`, and the symlinked directories below it, through which the output could appear in it."""
    yield root
    for parent, names, _ in os.walk(root):
        yield from (path for name in names if (path := Path(parent, name)).is_symlink())


def _collect_images(source: ConversionSource, reading: Reading) -> dict[str, list[SourceImage]]:
    """Return the images of each domain, including those that the tables omit for lack of labels."""
    data_set = source.data_set
    images: dict[str, dict[str, SourceImage]] = {name: {} for name in source.roles}
    for split in (reading.splits["test"], reading.splits["adapt"]):
        boxes = defaultdict(list)
        for image, label, x1, y1, x2, y2, difficult, crowd, track in zip(
            *(split.boxes[column].tolist() for column in BOX_COLUMNS), strict=True
        ):
            name = reading.classes[label]
            boxes[image].append(Box(name, x1, y1, x2, y2, difficult, crowd, None if track == NO_TRACK else track))
        rows = split.images[["domain", "path", "width", "height", "labelled", "clip"]].itertuples(name=None)
        for index, domain_name, path, width, height, is_labelled, clip in rows:
            own_boxes = boxes[index] if is_labelled else None
            file = data_set.locate_image(path)
            images[domain_name][path] = SourceImage(path, file, own_boxes, clip=clip, size=(width, height))
    for name, domain in data_set.domains.items():
        for image in domain.list_images():
            if (path := domain.index.get_table_path(image)) not in images[name]:
                media_path, frame_index = parse_frame_name(image) or (image, 0)
                images[name][path] = SourceImage(path, domain.index.resolve_file(media_path), None, frame_index)
    return {name: list(own.values()) for name, own in images.items()}


def _summarise_problems(problems: Iterable[Problem]) -> Iterator[str]:
    """Yield a sentence per action, with its count and its first problem."""
    by_action = defaultdict(list)
    for problem in dict.fromkeys(problems):
        by_action[problem.action].append(problem)
    for action, (first, *others) in by_action.items():
        count = f" ({len(others) + 1:,} times)" if others else ""
        yield f"In the source, {action}{count}: {first.file}: {first.problem}."
