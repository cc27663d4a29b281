"""The domains that a data set offers, and which of them a name means."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from posixpath import basename, dirname, normpath, splitext

from halocline.errors import HaloclineError
from halocline.formats.annotation_file import AnnotationFile, open_annotation_file
from halocline.formats.base import Format, list_formats
from halocline.formats.directory import DirectoryDomain, find_directories
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex, get_distinctive_words, list_path_suffixes, normalise_name
from halocline.formats.label_search import get_label_search

_MAX_LISTED_NAMES = 40


class Catalog:
    """Built from file names, split declarations and the first bytes of label files.

    `source_index` is data.root, if `index` is another directory.
    """

    def __init__(self, index: FileIndex, source_index: FileIndex | None = None) -> None:
        self.index = index
        self._search = get_label_search(index)
        splits = [split for each in list_formats(Format) for split in each.find_domains(index, source_index or index)]
        files = [file for file in self._search.list_named_candidates() if file.reader]
        self._all_domains: list[Domain] = [*splits, *find_directories(self._search), *files]
        self._by_address = {domain.address: domain for domain in self._all_domains}
        self._by_primary_name: dict[str, list[Domain]] = defaultdict(list)
        # A secondary name is used only if no primary one matches, so that a stray table does not hide a directory.
        self._by_secondary_name: dict[str, list[Domain]] = defaultdict(list)
        for domain in self._all_domains:
            paths = [domain.name] if isinstance(domain, DirectoryDomain) else [domain.name, domain.address]
            for name in _list_names(paths):
                (self._by_primary_name if domain.has_primary_name else self._by_secondary_name)[name].append(domain)
            for name in _list_names(domain.aliases) - _list_names(paths):
                self._by_secondary_name[name].append(domain)

    @cached_property
    def domains(self) -> list[Domain]:
        """Declared splits, directories and label files. They may overlap."""
        return [each for each in self._all_domains if not isinstance(each, AnnotationFile) or each.is_label_file()]

    def find_domain(self, name: str, key: str, other_names: Sequence[str] = (), images_only: bool = False) -> Domain:
        """Return the one domain called `name`.

        Args:
            name: A name or an address.
            key: The parameter that gave `name`, for messages.
            other_names: Names defined elsewhere, to suggest if `name` is unknown.
            images_only: Prefer a directory to a label file, and omit its labelled video frames, so that no label
                changes the list of images.
        """
        written = name.strip().replace("\\", "/")
        path = normpath(written)
        root = self.index.root
        if written in self._by_address:
            matches = [self._by_address[written]]
        elif path.startswith(("/", "../")) or path == "..":
            raise HaloclineError(
                f"{key}: {name} must be named relative to {self.index.key} ({root}) and lie inside it, because DVC "
                f"does not see changes outside. Set {self.index.key} to a directory that holds every domain."
            )
        else:
            path = "" if written == "." else path
            matches = self._match_primary(path, images_only) or self._match_secondary(path) or self._match_files(path)
        if len(matches) > 1:
            choices = ", ".join(f"{domain.address} ({domain.kind})" for domain in matches[:_MAX_LISTED_NAMES])
            raise HaloclineError(f"{key}: {name!r} is ambiguous in {root}. Write one of: {choices}.")
        if not matches:
            raise HaloclineError(f"{key}: no domain {name!r} in {root}. {self._suggest_names(name, other_names)}")
        if images_only and isinstance(matches[0], DirectoryDomain):
            return DirectoryDomain(self._search, matches[0].name, include_frames=False)
        return matches[0]

    def list_names(self) -> list[str]:
        """Return a short name for each domain, except those such as `train/images` that only repeat another."""
        names = set()
        for domain in self.domains:
            is_generic = dirname(domain.name) and not get_distinctive_words(basename(domain.name))
            if not (is_generic and isinstance(domain, DirectoryDomain | AnnotationFile)):
                names.add(self._find_short_name(domain))
        return sorted(name or "." for name in names if name or "" in self.index.images or "" in self.index.videos)

    def _find_short_name(self, domain: Domain) -> str:
        for name in list_path_suffixes(domain.name):
            primary = self._by_primary_name.get(normalise_name(name), [])
            if domain.has_primary_name:
                others = (other for other in primary if other is not domain)
                if not any(type(other) is type(domain) for other in others):
                    return name
            elif not primary and self._match_secondary(name) == [domain]:
                return name
        return domain.name if domain.has_primary_name else domain.address

    def _match_primary(self, name: str, images_only: bool) -> list[Domain]:
        matches = self._by_primary_name.get(normalise_name(name), [])
        splits = [each for each in matches if not isinstance(each, DirectoryDomain | AnnotationFile)]
        files: list[Domain] = [each for each in matches if isinstance(each, AnnotationFile)]
        directories: list[Domain] = [each for each in matches if isinstance(each, DirectoryDomain)]
        directories = [each for each in directories if not any(split.supersedes(each) for split in splits)]
        if images_only and len(directories) == 1:
            files = []
        # A whole path from the root means that location, whatever lies deeper under the same name.
        if any(domain.name == name for domain in splits + directories + files):
            directories = [directory for directory in directories if directory.name == name]
            files = [file for file in files if file.name == name]
        # A directory finds the label file that is named after it.
        directory_words = {get_distinctive_words(directory.name) for directory in directories}
        return (
            splits + directories + [file for file in files if get_distinctive_words(file.name) not in directory_words]
        )

    def _match_secondary(self, name: str) -> list[Domain]:
        matches = self._by_secondary_name.get(normalise_name(name), [])
        return [domain for domain in matches if isinstance(domain, DirectoryDomain)] or matches

    def _match_files(self, path: str) -> list[Domain]:
        """Match a list of images, a label file named after an image, or a file whose format is unknown."""
        files = self._files_by_name.get(normalise_name(path), [])
        return list(map(self._open_file, [file for file in files if file == path] or files))

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file in self._search.candidates:
            for name in _list_names([file, splitext(file)[0]]):
                files[name].append(file)
        return files

    def _open_file(self, path: str) -> Domain:
        file = open_annotation_file(self.index, path)
        image_lists = (each.open_image_list(self.index, path) for each in list_formats(Format))
        return file if file.reader else next(filter(None, image_lists), file)

    def _suggest_names(self, name: str, other_names: Sequence[str]) -> str:
        if not (self.index.images or self.index.videos):
            return f"That directory holds no images: check {self.index.key}."
        names = [*other_names, *self.list_names()]
        nearest = "".join(f"Did you mean {near!r}? " for near in get_close_matches(name, names, n=1))
        more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
        return f"{nearest}Available: {', '.join(names[:_MAX_LISTED_NAMES])}{more}."


def _list_names(paths: Iterable[str]) -> set[str]:
    return {normalise_name(name) for path in paths for name in list_path_suffixes(path)}
