"""Find the labels in a data set that a reading did not use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from posixpath import dirname

from halocline.data.dataset import DataSet
from halocline.data.reading import Reading
from halocline.errors import FileError
from halocline.formats.annotation_file import open_annotation_file
from halocline.formats.base import SidecarFormat, list_formats
from halocline.formats.drafts import CONFIRMATION_FIX
from halocline.formats.file_index import FileIndex, get_stem, normalise_name
from halocline.formats.sidecars import find_sidecars
from halocline.formats.unusable_files import NOT_USED, explain_unusable_file, list_label_candidates
from halocline.media.images import UNSUPPORTED_IMAGE_SUFFIXES
from halocline.structures.problems import Problem


def find_unused_data(data: DataSet, reading: Reading) -> list[Problem]:
    """Return a problem for each of these, unless `reading.problems` has reported the same.

    - A directory with labelled images that are in no domain, such as a new site.
    - A file that looks like labels and was not used, with the reason. Labels of adapt images are unused by design.
    - The output of `halocline predict`.
    """
    reported = {(problem.file, problem.problem) for problem in reading.problems}
    unread_files = {problem.file for problem in reading.problems if problem.action == "file not read"}
    problems = []
    for index in dict.fromkeys([data.index, data.target_catalog.index]):
        for problem in _UnusedDataSearch(index, reading, unread_files).find_problems():
            problem = problem._replace(file=index.get_table_path(problem.file) or ".")
            if (problem.file, problem.problem) not in reported:
                problems.append(problem)
    return list(dict.fromkeys(problems))


class _UnusedDataSearch:
    def __init__(self, index: FileIndex, reading: Reading, unread_files: set[str]) -> None:
        self.index = index
        self.reading = reading
        self.known_files = reading.label_files | unread_files
        self.scored_images = {path for role in ("train", "val", "test") for path in reading.splits[role].images["path"]}
        self.labelled_unlisted: set[str] = set()

    def find_problems(self) -> Iterator[Problem]:
        sidecar_problems = {problem.file: problem for problem in self._check_sidecars()}
        yield from _group_by_directory(sidecar_problems.values())
        yield from self._check_list_files(set(sidecar_problems))
        by_directory = defaultdict(list)
        for image in sorted(self.labelled_unlisted):
            by_directory[dirname(image)].append(image)
        for directory, images in by_directory.items():
            cause = f"{len(images):,} labelled images, such as {images[0]}, are in no domain"
            fix = "Add them to data.train, data.val or data.test, or to a file in splits/"
            yield Problem(directory, cause, "labelled images not used", fix)
        for directory in dict.fromkeys(map(dirname, self.index.predict_outputs)):
            fix = "Move it out of the data set"
            yield Problem(directory, "holds the output of `halocline predict`", "output ignored", fix)
        for file in {dirname(file): file for file in sorted(self.index.drafts.files, reverse=True)}.values():
            yield Problem(file, "holds unchanged drafts of `halocline sample`", "drafts ignored", CONFIRMATION_FIX)

    def _is_listed(self, image: str) -> bool:
        return self.index.get_table_path(image) in self.reading.listed_images

    def _is_scored(self, image: str) -> bool:
        return self.index.get_table_path(image) in self.scored_images

    def _is_known(self, file: str) -> bool:
        return self.index.get_table_path(file) in self.known_files

    def _check_list_files(self, skipped_files: set[str]) -> Iterator[Problem]:
        for path in list_label_candidates(self.index):
            if path in skipped_files:
                continue
            if not self._is_known(path) and (problem := explain_unusable_file(self.index, path)):
                yield problem
            elif (file := open_annotation_file(self.index, path)).is_label_file():
                images = list(file.read_labels([]))
                self.labelled_unlisted.update(image for image in images if not self._is_listed(image))
                if not self._is_known(path) and (image := next(filter(self._is_scored, images), None)):
                    cause = f"labels images such as {image}, whose domain does not take its labels from this file"
                    yield Problem(path, cause, NOT_USED, "If these labels are the right ones, name it as the domain")

    def _check_sidecars(self) -> Iterator[Problem]:
        index = self.index
        unsupported = {normalise_name(get_stem(path)): path for path in index.list_files(*UNSUPPORTED_IMAGE_SUFFIXES)}
        for format in list_formats(SidecarFormat):  # type: ignore[type-abstract]
            files = [file for file in index.list_files(*format.suffixes) if not self._is_known(file)]
            paired = self._pair_unscored_images(format) if files else set()
            for file in files:
                if file in paired or not self._has_boxes(format, file):
                    continue
                if index.has_image_stem(file):
                    cause = f"has {format.title} labels for an image whose domain does not take its labels from here"
                    fix = "If these labels are the right ones, put them beside their images and remove the others"
                elif image := unsupported.get(normalise_name(get_stem(file))):
                    cause = f"labels {image}, whose type is not supported"
                    fix = "Convert the images to JPEG, PNG or TIFF"
                else:
                    cause = f"has {format.title} labels, but no image has its name"
                    fix = "Restore the image or remove the file"
                yield Problem(file, cause, NOT_USED, fix)

    def _pair_unscored_images(self, format: type[SidecarFormat]) -> set[str]:
        """Return the label files of the images that are not trained on or scored, and record those in no domain."""
        paired: set[str] = set()
        for images in self.index.images.values():
            with suppress(FileError):
                sidecars = find_sidecars(self.index, [i for i in images if not self._is_scored(i)], format.suffixes)
                paired.update(sidecars.values())
                unlisted = {image: file for image, file in sidecars.items() if not self._is_listed(image)}
                if any(self._has_boxes(format, file) for file in unlisted.values()):
                    self.labelled_unlisted.update(unlisted)
        return paired

    def _has_boxes(self, format: type[SidecarFormat], file: str) -> bool:
        with suppress(FileError):
            reader = format(self.index, file)
            return bool(reader.head.strip()) and reader.detect() and not open_annotation_file(self.index, file).reader
        return False


def _group_by_directory(problems: Iterable[Problem]) -> Iterator[Problem]:
    """Yield the first problem of each directory and fix, with the number of others."""
    groups = defaultdict(list)
    for problem in problems:
        groups[dirname(problem.file), problem.fix].append(problem)
    for first, *others in groups.values():
        yield first._replace(problem=f"{first.problem} (and {len(others):,} more files beside it)") if others else first
