"""Select, from the overlapping domains of a catalog, those that partition the data set as its owner intended."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from posixpath import basename, dirname

from halocline.data.catalog import Catalog
from halocline.data.inspection.names import infer_role, remove_role_words
from halocline.errors import FileError, HaloclineError
from halocline.formats.annotation_file import AnnotationFile
from halocline.formats.directory import DirectoryDomain
from halocline.formats.domain import Domain
from halocline.formats.file_index import get_distinctive_words, get_natural_sort_key, get_stem, list_ancestors
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem

_MAX_SITES_PER_FILE = 20  # if one label file spans more directories, they are taken to be clips of one domain
_MASK_DIRECTORY = re.compile(r"(?i)(^|/)(masks?|segmentation(class|object)?|gtFine|gtCoarse)(/|$)")


class DiscoveredDomain(Domain):
    """All or some of the images of the catalog's domain `source`. Its labels are read once and cached."""

    def __init__(self, source: Domain, images: Iterable[str]) -> None:
        self.source = source
        self.image_paths = frozenset(images)
        self.kind = source.kind
        self.address = source.address
        self.requires_all_labels = source.requires_all_labels
        self.index = source.index
        self.name = source.name
        self.source_name = source.name  # a name that the catalog resolves to `source`
        self.role = infer_role(source.name)
        self.is_remainder = False  # True for the images of a directory that no other domain contains

    @property
    def is_subset(self) -> bool:
        """Whether the catalog has no name for these images, so that a project needs a split file for them."""
        return self.name != self.source_name

    def list_images(self) -> list[str]:
        return sorted(self.image_paths)

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        labels, label_problems = self._cached_labels
        problems += label_problems
        return {image: labels[image] for image in images or self.list_images() if image in labels}

    @cached_property
    def _cached_labels(self) -> tuple[dict[str, Labels], list[Problem]]:
        problems: list[Problem] = []
        return self.source.read_labels(problems, self.list_images()), problems


def discover_domains(catalog: Catalog, problems: list[Problem]) -> list[DiscoveredDomain]:
    """Return the domains in natural order of their names.

    Declared splits take precedence, then label files that are more specific than their directories, then directories.
    """
    splits = _remove_redundant(_find_splits(catalog, problems)) or _remove_redundant(_find_image_lists(catalog))
    directories = {domain.name: domain for domain in catalog.domains if isinstance(domain, DirectoryDomain)}
    owners = {
        directory: _find_owner(directories, directory)
        for directory in catalog.index.images
        if not _MASK_DIRECTORY.search(directory)
    }
    domains = [_prefer_directory_name(split, owners) for split in splits]
    directory_domains = {
        directory: DiscoveredDomain(owner, catalog.index.images[directory]) for directory, owner in owners.items()
    }

    assigned = {image for domain in domains for image in domain.image_paths}
    files = _remove_redundant(_find_label_files(catalog, problems))
    domains += _select_label_files([file for file in files if assigned.isdisjoint(file.image_paths)], directory_domains)
    domains += _select_directories(directory_domains.values(), domains)

    suffix_counts = Counter(suffix for domain in domains for suffix in _list_suffixes(domain.name))
    for domain in domains:
        domain.name = domain.source_name = _find_shortest_name(catalog, domain.source, suffix_counts)
        if isinstance(domain.source, DirectoryDomain) and len(domain.image_paths) < len(domain.source.list_images()):
            domain.name = "_".join([*filter(None, domain.source.name.split("/")), "rest"])
            domain.is_remainder = True
    return sorted(domains, key=lambda domain: get_natural_sort_key(domain.name))


def _find_splits(catalog: Catalog, problems: list[Problem]) -> Iterable[DiscoveredDomain]:
    for domain in catalog.domains:
        if domain.is_directory_alias:
            with catalog.index.collect_errors(problems, "domain left out"):
                try:
                    yield DiscoveredDomain(domain, domain.list_images())
                except FileError as error:
                    if error.file != _get_declaring_file(domain):
                        raise
                    # Exports declare splits that they did not write, and keys such as `license` are not splits.
                    if infer_role(basename(domain.name)):
                        problems.append(Problem(error.file, error.cause, "split ignored", error.fix))
        elif not isinstance(domain, DirectoryDomain | AnnotationFile):
            with catalog.index.collect_errors(problems, "domain left out"):
                yield DiscoveredDomain(domain, domain.list_images())


def _get_declaring_file(alias: Domain) -> str:
    """Return `data.yaml` for the directory alias whose address is `data.yaml:val`."""
    return alias.address.rpartition(":")[0]


def _find_image_lists(catalog: Catalog) -> Iterable[DiscoveredDomain]:
    """Yield each list of image paths that is named after a role, such as `train.txt`."""
    for file in catalog.index.list_files(".txt"):
        if not remove_role_words(get_stem(file)):
            with suppress(HaloclineError):
                if not isinstance(domain := catalog.find_domain(file, ""), AnnotationFile):
                    yield DiscoveredDomain(domain, domain.list_images())


def _find_label_files(catalog: Catalog, problems: list[Problem]) -> Iterable[DiscoveredDomain]:
    for domain in catalog.domains:
        if isinstance(domain, AnnotationFile):
            with catalog.index.collect_errors(problems, "domain left out"):
                yield DiscoveredDomain(domain, domain.list_images())


def _select_label_files(
    files: list[DiscoveredDomain], directory_domains: dict[str, DiscoveredDomain]
) -> list[DiscoveredDomain]:
    """Return the `files` that cannot be replaced by the directories of their images."""
    directory_images = {image for domain in directory_domains.values() for image in domain.image_paths}
    selected: dict[DiscoveredDomain, None] = {}  # an ordered set
    files_by_directory = defaultdict(list)
    file_counts = Counter(image for file in files for image in file.image_paths)
    for file in files:
        directories = sorted(set(map(dirname, file.image_paths)))
        # A directory domain stands only for still images here, so a file that labels video is a domain itself.
        if len(directories) > _MAX_SITES_PER_FILE or not file.image_paths <= directory_images:
            selected[file] = None
        for directory in directories:
            files_by_directory[directory].append(file)
    for directory, candidates in files_by_directory.items():
        if any(file in selected for file in candidates) or not _replaces_files(
            directory_domains[directory], candidates, file_counts
        ):
            selected |= dict.fromkeys(candidates)
    return list(selected)


def _replaces_files(directory: DiscoveredDomain, files: list[DiscoveredDomain], file_counts: Counter[str]) -> bool:
    """Whether `directory` gives all that its label `files` do. `file_counts` has the number of files per image.

    Files that overlap are versions of the same labels, which only the directory merges or reports as conflicting.
    """
    roles = {file.role for file in files} - {None}
    if len(roles) > 1 or (roles and not directory.role):
        return False
    if len(files) > 1 and all(file_counts[image] < 2 for image in directory.image_paths):
        return False
    try:
        return bool(directory.read_labels([]))
    except FileError:  # reported when the directory is read
        return True


def _select_directories(
    directories: Iterable[DiscoveredDomain], selected: list[DiscoveredDomain]
) -> list[DiscoveredDomain]:
    """Return what remains of `directories` without the images of the `selected` domains."""
    assigned = {image for domain in selected for image in domain.image_paths}
    selected_by_name = defaultdict(list)
    for domain in selected:
        if not isinstance(domain.source, AnnotationFile):
            selected_by_name[basename(domain.name)].append(domain.source)
    remaining = []
    for directory in directories:
        if image_paths := directory.image_paths - assigned:
            same_name = selected_by_name[basename(directory.name)]
            if not any(split.supersedes(directory.source) for split in same_name):
                is_whole = len(image_paths) == len(directory.image_paths)
                remaining.append(directory if is_whole else DiscoveredDomain(directory.source, image_paths))
    return remaining


def _remove_redundant(domains: Iterable[DiscoveredDomain]) -> list[DiscoveredDomain]:
    """Remove repetitions, such as VOC's list per class, and unions of other domains, such as its `trainval`."""
    first_by_content: dict[tuple[frozenset[str], str | None], DiscoveredDomain] = {}
    for domain in sorted(domains, key=lambda domain: (len(get_distinctive_words(domain.name)), domain.name)):
        if domain.image_paths:
            first_by_content.setdefault((domain.image_paths, domain.role), domain)
    contents_with_role = {image_paths for image_paths, role in first_by_content if role}
    unique = [
        domain for domain in first_by_content.values() if domain.role or domain.image_paths not in contents_with_role
    ]
    by_first_image = defaultdict(list)
    for domain in unique:
        by_first_image[min(domain.image_paths)].append(domain)
    kept = []
    for domain in unique:
        candidates = (other for image in domain.image_paths for other in by_first_image.get(image, ()))
        subsets = [other for other in candidates if other.image_paths < domain.image_paths]
        if len(frozenset().union(*(subset.image_paths for subset in subsets))) < len(domain.image_paths):
            kept.append(domain)
        elif not any(subset.role for subset in subsets):
            for subset in subsets:
                subset.role = domain.role
    return kept


def _find_owner(directories: dict[str, DirectoryDomain], directory: str) -> DirectoryDomain:
    """Return the domain that names `directory`: `north` for `north/images`, unless `north` has other images too."""
    while (
        directory
        and not get_distinctive_words(basename(directory))
        and directories[dirname(directory)].list_images() == directories[directory].list_images()
    ):
        directory = dirname(directory)
    return directories[directory]


def _prefer_directory_name(split: DiscoveredDomain, owners: dict[str, DirectoryDomain]) -> DiscoveredDomain:
    """Replace a split such as `test` by an equivalent directory with a more specific name, such as `night_test`."""
    owner = owners.get(dirname(min(split.image_paths)))
    if not split.source.is_directory_alias or remove_role_words(basename(split.name)):
        return split
    if not (owner and remove_role_words(" ".join(get_distinctive_words(basename(owner.name))))):
        return split
    directory = DiscoveredDomain(owner, owner.list_images())
    directory.role = split.role or directory.role
    declaring_directory = dirname(_get_declaring_file(split.source))
    if directory.image_paths != split.image_paths or declaring_directory not in list_ancestors(owner.name):
        return split
    is_equivalent = _has_labels(directory) and _has_labels(split) and directory.read_labels([]) == split.read_labels([])
    return directory if is_equivalent else split


def _has_labels(domain: DiscoveredDomain) -> bool:
    try:
        return bool(domain.read_labels([]))
    except FileError:  # reported when the selected domain is read
        return False


def _list_suffixes(name: str) -> list[str]:
    """Return `c`, `b/c` and `a/b/c` for `a/b/c`, and `.` for the root."""
    components = (name or ".").split("/")
    return ["/".join(components[start:]) for start in reversed(range(len(components)))]


def _find_shortest_name(catalog: Catalog, domain: Domain, suffix_counts: Counter[str]) -> str:
    """Return the shortest suffix of the domain's path that `catalog` resolves to it, or else its address.

    A suffix that several domains share is not looked up: the lookup would visit each of them, for each of them.
    """
    *suffixes, full_name = _list_suffixes(domain.name)
    for name in [*(suffix for suffix in suffixes if suffix_counts[suffix] == 1), full_name]:
        with suppress(HaloclineError):
            if catalog.find_domain(name, "") is domain:
                return name
    return domain.address


def find_unlabelled_subsets(domains: Iterable[DiscoveredDomain]) -> list[DiscoveredDomain]:
    """Return an adapt domain `NAME_unlabelled` for each directory without a role that is less than half labelled."""
    subsets = []
    for domain in domains:
        if isinstance(domain.source, DirectoryDomain) and not domain.role and (labels := domain.read_labels([])):
            unlabelled = domain.image_paths.difference(labels)
            if len(unlabelled) > len(labels):
                subset = DiscoveredDomain(domain.source, unlabelled)
                subset.name = f"{domain.name}_unlabelled".replace("/", "_").lstrip("._")
                subset.source_name = domain.source_name
                subset.role = "adapt"
                subsets.append(subset)
    return subsets
