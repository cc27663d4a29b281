"""Split files: CSV files in a project that define a domain by selecting images from the data set's domains."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, join
from typing import NamedTuple

from halocline.data.catalog import Catalog
from halocline.data.image_verification import verify_images
from halocline.data.inspection.fingerprint import Fingerprints
from halocline.data.inspection.near_duplicates import find_near_duplicates
from halocline.data.video_frames import FrameStore
from halocline.formats.clips import get_video_name
from halocline.formats.composite import Composite
from halocline.formats.csv_rows import read_rows
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex, normalise_name
from halocline.formats.labels import Labels
from halocline.io.spreadsheet import CsvWriter
from halocline.structures.problems import Problem

_WILDCARD = "*"
_REQUIRED_COLUMNS = {"image", "domain"}


class SplitRow(NamedTuple):
    image: str  # a path relative to the root, or `DIRECTORY/*` for the labelled images directly in that directory
    domain: str  # the domain of the data set that has the image's labels
    exclude: str = ""  # for a wildcard: split files, joined by `+`, whose images it must not match or duplicate


def build_wildcard_row(directory: str, domain: str, excluded_splits: Sequence[str]) -> SplitRow:
    """Return the row that selects the images of `directory` that are labelled, now or later."""
    return SplitRow(join(directory, _WILDCARD), domain, "+".join(excluded_splits))


def write_split_file(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Define the domain named after `path`. Each row has the fields of `SplitRow`, of which the last is optional."""
    split_rows = [SplitRow(*row) for row in rows]
    column_count = 3 if any(row.exclude for row in split_rows) else 2
    text = io.StringIO()
    writer = CsvWriter(text, SplitRow._fields[:column_count], line_terminator="\n")
    writer.write_rows(row[:column_count] for row in split_rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.getvalue().encode("utf-8-sig"))


class SplitFile(Composite):
    """The domain that `file`, in the directory of `splits_index`, selects from `catalog`."""

    kind = "split file"

    def __init__(self, splits_index: FileIndex, file: str, catalog: Catalog) -> None:
        self.index = catalog.index
        self.name = file[: -len(".csv")]
        self.address = str(splits_index.root / file)
        self._splits_index = splits_index
        self._file = file
        self._catalog = catalog
        self._wildcard_problems: list[Problem] = []

    def select_images(self) -> dict[Domain, list[str]]:
        selection = defaultdict(list, {domain: list(images) for domain, images in self._listed_images.items()})
        directories: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for _, row in self._rows:
            if basename(row.image) == _WILDCARD:
                directories[row.exclude][row.domain].add(normalise_name(dirname(row.image)))
        for exclude, directories_by_domain in directories.items():
            selected = {image for images in selection.values() for image in images}
            for image, domain in self._expand_wildcards(directories_by_domain, exclude, selected).items():
                selection[domain].append(image)
        return dict(selection)

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        labels = super().read_labels(problems, images)
        problems += self._wildcard_problems
        return labels

    @cached_property
    def _rows(self) -> list[tuple[int, SplitRow]]:
        """Each row with its line number."""
        header, records = read_rows(self._splits_index, self._file, _REQUIRED_COLUMNS.issubset)
        if not header:
            raise self._build_error("has no columns image and domain", "Make `image,domain` its first line")
        if not records:
            raise self._build_error("lists no images", "Add a line for each image")
        rows = []
        for line_number, record in records:
            if not (record["image"] and record["domain"]):
                raise self._build_error(f"line {line_number} has an empty cell", "Fill it or remove the line")
            image = record["image"].replace("\\", "/").removeprefix("./")
            rows.append((line_number, SplitRow(image, record["domain"], record.get("exclude", ""))))
        return rows

    @cached_property
    def _listed_images(self) -> dict[Domain, list[str]]:
        """The images of the rows that are not wildcards."""
        lines_by_domain = defaultdict(list)
        for line_number, row in self._rows:
            if basename(row.image) != _WILDCARD:
                lines_by_domain[row.domain].append((line_number, row.image))
        listed = defaultdict(list)
        for name, lines in lines_by_domain.items():
            domain = self._catalog.find_domain(name, self.address)
            images = set(domain.list_images())
            by_normalised_name = {normalise_name(image): image for image in sorted(images)}
            for line_number, image in lines:
                if image not in images and normalise_name(image) not in by_normalised_name:
                    cause = f"line {line_number} lists {image}, which is not an image of {name}"
                    raise self._build_error(cause, "Restore the image or remove the line")
                listed[domain].append(image if image in images else by_normalised_name[normalise_name(image)])
        return dict(listed)

    def _expand_wildcards(
        self, directories_by_domain: dict[str, set[str]], exclude: str, selected: set[str]
    ) -> dict[str, Domain]:
        """Return the domain of each labelled image in the directories that is neither `selected` nor excluded."""
        excluded = [part for split in self._find_splits(exclude) for part in split._listed_images.items()]
        excluded_images = {image for _, images in excluded for image in images}
        domains = {}
        clips = {}
        for name, directories in directories_by_domain.items():
            domain = self._catalog.find_domain(name, self.address)
            candidates = [
                image
                for image in domain.list_images()
                if image not in selected
                and image not in excluded_images
                and normalise_name(dirname(image)) in directories
            ]
            if not candidates:
                continue
            problems: list[Problem] = []
            for image, labels in domain.read_labels(problems, candidates).items():
                if not labels.is_implied:
                    domains[image] = domain
                    clips[image] = _get_clip(image, labels)
            # What a reader does with an image without labels does not apply, since a wildcard never selects one.
            candidate_set = set(candidates)
            self._wildcard_problems += [problem for problem in problems if problem.file not in candidate_set]

        causes = {}
        if any(clips.values()):
            excluded_clips = {
                _get_clip(image, labels)
                for domain, images in excluded
                for image, labels in domain.read_labels([], images).items()
            }
            for image, clip in clips.items():
                if clip and clip in excluded_clips:
                    causes[image] = f"a frame of the held-out clip {clip}"
        causes |= self._find_near_duplicates(sorted(domains.keys() - causes.keys()), sorted(excluded_images))
        for image, cause in causes.items():
            del domains[image]
            fix = f"To score it, list it in {exclude.replace('+', ' or ')}"
            self._wildcard_problems.append(Problem(image, cause, f"left out of {self.name}", fix))
        return domains

    def _find_splits(self, exclude: str) -> list["SplitFile"]:
        files = {normalise_name(file[: -len(".csv")]): file for file in self._splits_index.list_files(".csv")}
        splits = []
        for name in filter(None, map(str.strip, exclude.split("+"))):
            if normalise_name(name) not in files:
                cause = f"its exclude column names {name}, which is not a split file"
                raise self._build_error(cause, f"Restore {name}.csv or remove it from that column")
            splits.append(SplitFile(self._splits_index, files[normalise_name(name)], self._catalog))
        return splits

    def _find_near_duplicates(self, images: list[str], held_out: list[str]) -> dict[str, str]:
        """Return a description of each of `images` that is a copy or a near-duplicate of one of `held_out`."""
        if not (images and held_out):
            return {}
        with closing(FrameStore()) as frames:
            fingerprints = Fingerprints(self.index.root, frames.files)
            locations = {image: (self.index, image) for image in [*images, *held_out]}
            # An image that cannot be decoded stays selected, and is reported when the domain is read.
            decoded = verify_images(locations, frames, fingerprints.add_image, [])
            images = [image for image in images if image in decoded]
            held_out = [image for image in held_out if image in decoded]
            indices, _ = find_near_duplicates(
                fingerprints.get_descriptors(images), fingerprints.get_descriptors(held_out)
            )
        return {
            image: f"a near-duplicate of the held-out image {held_out[index]}"
            for image, index in zip(images, indices, strict=True)
            if index >= 0
        }

    def _build_error(self, cause: str, fix: str) -> Exception:
        return self._splits_index.build_error(self._file, cause, fix)


def _get_clip(image: str, labels: Labels) -> str:
    return labels.clip or get_video_name(image)
