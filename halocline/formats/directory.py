"""A directory as a domain: the images in and below it, with their labels in any format."""

from collections import defaultdict
from collections.abc import Collection
from posixpath import basename, dirname

from halocline.errors import FileError
from halocline.formats.annotation_file import AnnotationFile, merge_alternatives
from halocline.formats.base import Format, SidecarFormat, list_formats
from halocline.formats.domain import Domain
from halocline.formats.file_index import list_ancestors
from halocline.formats.label_search import FileGroup, LabelSearch
from halocline.formats.labels import Labels
from halocline.formats.sidecars import find_sidecars, read_sidecar
from halocline.formats.unlisted_images import imply_empty_labels
from halocline.structures.problems import Problem
from halocline.structures.tables import parse_frame_name


class DirectoryDomain(Domain):
    """With `include_frames`, its images include the labelled frames of its videos."""

    kind = "directory"
    requires_all_labels = False

    def __init__(self, search: LabelSearch, path: str, include_frames: bool = True) -> None:
        self.search = search
        self.index = search.index
        self.name = path
        self.address = f"./{path}"
        self.include_frames = include_frames
        self.has_primary_name = any(below in self.index.images for below in self.index.list_directories_below(path))

    def list_images(self) -> list[str]:
        """Beside a JPEGImages directory, the other images are VOC's segmentation masks."""
        directories = self.index.list_directories_below(self.name)
        children = [directory for directory in directories if dirname(directory) == self.name]
        roots = [child for child in children if basename(child).lower() == "jpegimages"] or [self.name]
        images = [image for root in roots for image in self.index.list_images_below(root)]
        with_videos = [directory for directory in directories if self.include_frames and directory in self.index.videos]
        return images + [frame for directory in with_videos for frame in self._list_frames(directory)]

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        """An image that several files label gets the others as `alternatives`."""
        by_directory = defaultdict(list)
        for image in self.list_images() if images is None else images:
            by_directory[dirname(image)].append(image)
        labels: dict[str, Labels] = {}
        used_files: dict[AnnotationFile, None] = {}
        for directory, own_images in by_directory.items():
            labels |= self._read_directory(directory, own_images, used_files, problems)
        for file in used_files:
            file.read_labels(problems, [])
        return labels

    def _list_frames(self, directory: str) -> list[str]:
        groups = [group for tier in self.search.find_tiers(directory, self.name) for group in tier]
        groups = [group for group in groups + self.search.find_neighbours(directory) if group.format]
        labelled = (images for group in groups for images in group.get_labelled_images(directory).values())
        return list(dict.fromkeys(image for images in labelled for image in images if parse_frame_name(image)))

    def _read_directory(
        self, directory: str, images: list[str], used_files: dict[AnnotationFile, None], problems: list[Problem]
    ) -> dict[str, Labels]:
        stills = [image for image in images if not parse_frame_name(image)]
        by_format, sidecar_errors = self._read_sidecars(stills)
        list_errors = self._read_lists(directory, set(images), by_format, used_files)
        candidates = defaultdict(list)
        for format_labels in by_format.values():
            for image, each in format_labels.items():
                candidates[image].append(each)
        labels = {image: merge_alternatives(each) for image, each in candidates.items()}

        for image, error in sidecar_errors.items():
            if image not in labels and not self.index.tolerant:
                raise error
            problems.append(Problem(error.file, error.cause, "file not read", error.fix))
        unlisted = [image for image in stills if image not in labels and image not in sidecar_errors]
        if unlisted and list_errors:
            raise list_errors[0]
        formats = [format for format, format_labels in by_format.items() if format_labels]
        policy = formats[0].unlisted_images if len(formats) == 1 else "unlabelled"
        still_labels = {image: labels[image] for image in stills if image in labels}
        return labels | imply_empty_labels(self.index, unlisted, still_labels, policy, problems)

    def _read_sidecars(self, images: list[str]) -> tuple[dict[type[Format], dict[str, Labels]], dict[str, FileError]]:
        """Return the labels by format and image, and the error of each image whose file is invalid.

        A format that detects one of the files reads them all, so that a corrupt file is an error.
        """
        by_format: dict[type[Format], dict[str, Labels]] = defaultdict(dict)
        errors = {}
        claimed: set[str] = set()
        for format in list_formats(SidecarFormat):  # type: ignore[type-abstract]
            files = find_sidecars(self.index, images, format.suffixes)
            files = {image: file for image, file in files.items() if file not in claimed}
            if any(format(self.index, file).detect() for file in files.values()):
                claimed.update(files.values())
                for image, file in files.items():
                    try:
                        by_format[format][image] = read_sidecar(format(self.index, file), image)
                    except FileError as error:
                        errors[image] = error
        return by_format, errors

    def _read_lists(
        self,
        directory: str,
        images: Collection[str],
        by_format: dict[type[Format], dict[str, Labels]],
        used_files: dict[AnnotationFile, None],
    ) -> list[FileError]:
        """Add to `by_format` what the closest files of each list format say about `images`.

        Return the errors of the files that were the closest of their format, and so may hold the missing labels.
        """
        errors: list[FileError] = []
        unknown: list[FileGroup] = []
        neighbours = self.search.find_neighbours(directory)
        for tier in [*self.search.find_tiers(directory, self.name), neighbours]:
            tier_labels: dict[tuple[type[Format], str], dict[str, Labels]] = defaultdict(dict)
            may_be_meant = tier is not neighbours or not any(by_format.values())
            for group in tier:
                if group.format is None:
                    unknown += [group] * may_be_meant
                    continue
                closer = by_format[group.format]
                if len(closer) == len(images):
                    continue
                if may_be_meant and not closer:
                    errors += group.get_errors()[:1]
                for file, labelled in group.get_labelled_images(directory).items():
                    if selected := [image for image in labelled if image in images and image not in closer]:
                        used_files[file] = None
                        for image, labels in file.read_labels([], selected).items():
                            tier_labels[group.format, image][file.address] = labels
            for (format, image), by_file in tier_labels.items():
                by_format[format][image] = merge_alternatives(by_file.values())
        if not any(by_format.values()):
            errors += [error for group in unknown for error in group.get_errors()[:1]]
        return errors


def find_directories(search: LabelSearch) -> list[DirectoryDomain]:
    """Return a domain for each directory with images or videos in or below it."""
    directories = [*search.index.images, *search.index.videos]
    paths = {ancestor for directory in directories for ancestor in list_ancestors(directory)}
    return [DirectoryDomain(search, path) for path in sorted(paths)]
