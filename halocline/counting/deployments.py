"""Group inputs into deployments: by camera chapter names, or by the rows of a `--deployments` file."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from halocline.counting.manifest import Assignment, InputRecord
from halocline.errors import HaloclineError

# GX010123 and GH010123 are chapter 1 of recording 0123. Older cameras write GOPR0123 and then GP010123.
_GOPRO_STEM = re.compile(r"(.*?)(?<![A-Z])(GOPR|G[XHP]\d\d)(\d{4})(?!\d)(.*)", re.IGNORECASE | re.DOTALL)
_AVCHD_STEM = re.compile(r"\d{5}")
_AVCHD_SUFFIXES = (".mts", ".m2ts")
AVCHD_SPLIT_BYTES = 1_900_000_000  # AVCHD cameras start a new file at just under 2 GB or 4 GB
MAX_IMAGES_PER_GROUP = 10_000


class Chapter(NamedTuple):
    """A file of a deployment."""

    record: InputRecord
    missing_before: int = 0  # the number of chapters of its recording that are absent just before it
    continues_recording: bool = False  # its first frame directly follows the previous file's last


@dataclass
class Deployment:
    """One camera's files on one time line. A group of unassigned still images has the name ""."""

    name: str
    chapters: list[Chapter]
    site: str = ""
    start_seconds: float = 0.0  # of the analysis period, from the first frame of the recording
    length_seconds: float | None = None  # of the analysis period; None is to the end
    clock_time: str | None = None  # ISO 8601, of the first frame; None leaves it to the file's header
    absent_files: list[str] = field(default_factory=list)  # assigned to it, but not among the inputs


def group_deployments(records: Sequence[InputRecord], assignments: Sequence[Assignment]) -> list[Deployment]:
    """Partition `records`, in the order of each deployment's first input.

    A recording that `assignments` do not name is a deployment of its own, named after its first file.
    """
    recordings = _find_recordings(records)
    deployments = _apply_assignments(recordings, assignments)
    assigned_names = {chapter.record.name for deployment in deployments for chapter in deployment.chapters}
    unassigned = [chapters for chapters in recordings if chapters[0].record.name not in assigned_names]

    videos = [chapters for chapters in unassigned if chapters[0].record.is_video]
    stems = [str(PurePosixPath(chapters[0].record.name).with_suffix("")) for chapters in videos]
    name_counts = Counter([*stems, *(deployment.name for deployment in deployments)])
    for chapters, stem in zip(videos, stems, strict=True):
        name = stem if name_counts[stem] == 1 else chapters[0].record.name
        while name != stem and name in name_counts:
            name += " (unassigned)"
        deployments.append(Deployment(name, chapters))

    indices = {record.name: index for index, record in enumerate(records)}
    deployments += _group_images([chapters[0] for chapters in unassigned if not chapters[0].record.is_video], indices)
    return sorted(
        deployments,
        key=lambda deployment: min((indices[item.record.name] for item in deployment.chapters), default=len(records)),
    )


def _group_images(images: list[Chapter], indices: dict[str, int]) -> list[Deployment]:
    """Group consecutive inputs, so that the tables keep the order of the inputs."""
    groups: list[Deployment] = []
    previous_index = -2
    for image in images:
        index = indices[image.record.name]
        if index != previous_index + 1 or len(groups[-1].chapters) == MAX_IMAGES_PER_GROUP:
            groups.append(Deployment("", []))
        groups[-1].chapters.append(image)
        previous_index = index
    return groups


def _find_recordings(records: Sequence[InputRecord]) -> list[list[Chapter]]:
    """Return the chapters of each recording, in order. Any other input is a recording with one chapter."""
    recordings = []
    series: dict[tuple[str, ...], dict[int, InputRecord]] = defaultdict(dict)
    for record in records:
        parsed = _parse_chapter_name(PurePosixPath(record.name)) if record.is_video else None
        if parsed is None or parsed[1] in series[parsed[0]]:
            recordings.append([Chapter(record)])
        else:
            series[parsed[0]][parsed[1]] = record
    for series_key, records_by_index in series.items():
        recordings += _split_series(records_by_index, is_avchd=series_key[0] == "avchd")
    return recordings


def _parse_chapter_name(path: PurePosixPath) -> tuple[tuple[str, ...], int] | None:
    """Return a key that the files of one series share, and the file's index in it, from 0."""
    suffix = path.suffix.lower()
    if suffix in _AVCHD_SUFFIXES and _AVCHD_STEM.fullmatch(path.stem):
        return ("avchd", str(path.parent), suffix), int(path.stem)
    if match := _GOPRO_STEM.fullmatch(path.stem):
        prefix, chapter_code, recording_number, remainder = match.groups()
        chapter_code = chapter_code.upper()
        family = "GP" if chapter_code == "GOPR" else chapter_code[:2]
        index = 0 if chapter_code == "GOPR" else int(chapter_code[2:]) - (family != "GP")
        return (family, str(path.parent), prefix, recording_number, remainder, suffix), max(0, index)
    return None


def _split_series(records_by_index: dict[int, InputRecord], is_avchd: bool) -> Iterator[list[Chapter]]:
    """Split a series of numbered files into recordings.

    A GoPro series is one recording. AVCHD numbers run on through a card's recordings and need not start at 0. Where
    some file has reached the size at which cameras split, a smaller file is the last of its recording.
    """
    splits_by_size = is_avchd and any(record.byte_count >= AVCHD_SPLIT_BYTES for record in records_by_index.values())
    chapters: list[Chapter] = []
    previous_index = -1
    for index, record in sorted(records_by_index.items()):
        missing_count = 0 if is_avchd and not chapters else index - previous_index - 1
        chapters.append(Chapter(record, missing_count, continues_recording=bool(chapters) and not missing_count))
        previous_index = index
        if splits_by_size and 0 < record.byte_count < AVCHD_SPLIT_BYTES:
            yield chapters
            chapters = []
    if chapters:
        yield chapters


def _apply_assignments(recordings: list[list[Chapter]], assignments: Sequence[Assignment]) -> list[Deployment]:
    """Build the deployments that `assignments` name.

    A chapter that no row names goes with the nearest earlier chapter of its recording that a row names, or else with
    the first that one does. Recordings are in the order of their rows.
    """
    deployments: dict[str, Deployment] = {}
    owners: dict[str, Deployment] = {}  # by input name
    row_indices: dict[str, int] = {}
    lookup = _InputLookup([chapter.record for chapters in recordings for chapter in chapters] if assignments else [])
    for row_index, row in enumerate(assignments):
        deployment = deployments.setdefault(
            row.deployment,
            Deployment(row.deployment, [], row.site, row.start_seconds or 0.0, row.length_seconds, row.clock_time),
        )
        names = lookup.find_names(row.file)
        if not names:
            deployment.absent_files.append(row.file)
        for name in names:
            if owners.setdefault(name, deployment) is not deployment:
                raise HaloclineError(
                    f"The deployments file assigns {name} to both {owners[name].name!r} and {deployment.name!r}. "
                    "Give each file one deployment."
                )
            row_indices.setdefault(name, row_index)

    def get_order(chapters: list[Chapter]) -> tuple[int, str]:
        names = [chapter.record.name for chapter in chapters]
        return min(row_indices[name] for name in names if name in row_indices), names[0]

    named = [chapters for chapters in recordings if any(chapter.record.name in owners for chapter in chapters)]
    for chapters in sorted(named, key=get_order):
        owner = next(owners[chapter.record.name] for chapter in chapters if chapter.record.name in owners)
        for chapter in chapters:
            previous_owner = owner
            owner = owners.get(chapter.record.name, owner)
            owner.chapters.append(chapter if owner is previous_owner else Chapter(chapter.record))

    for deployment in deployments.values():
        has_period = deployment.start_seconds or deployment.length_seconds is not None
        if has_period and not all(chapter.record.is_video for chapter in deployment.chapters):
            raise HaloclineError(
                f"The deployment {deployment.name!r} has still images, which have no time line. "
                "Leave its `start` and `length` empty."
            )
    return list(deployments.values())


class _InputLookup:
    """Finds inputs by the trailing part of the path of a file or directory, ignoring case."""

    def __init__(self, records: Sequence[InputRecord]) -> None:
        # From a trailing part, to each full path that ends in it, to the inputs at or below that path.
        self._index: dict[tuple[str, ...], dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
        self._exact: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for record in records:
            name_parts = _split_path(record.name)
            path_parts = _split_path(record.path or record.name)
            base_length = max(0, len(path_parts) - len(name_parts))
            for end in range(max(1, base_length), len(path_parts) + 1):
                for start in range(end):
                    self._index[path_parts[start:end]][path_parts[:end]].append(record.name)
            for end in range(1, len(name_parts) + 1):
                self._exact[name_parts[:end]].append(record.name)
            self._index[(PurePosixPath(name_parts[-1]).stem,)][path_parts].append(record.name)

    def find_names(self, text: str) -> list[str]:
        """Return the names of the inputs that `text` refers to. Raises if it fits several paths."""
        parts = _split_path(text)
        if parts in self._exact:
            return self._exact[parts]
        matches = list(self._index.get(parts, {}).values())
        if len(matches) > 1:
            raise HaloclineError(
                f"{text!r} in the deployments file fits both {matches[0][0]} and {matches[1][0]}. "
                "Give more of its path."
            )
        return matches[0] if matches else []


def _split_path(text: str) -> tuple[str, ...]:
    # macOS stores accented names decomposed, and a spreadsheet writes them composed.
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/").casefold()).parts
