"""Find the domains that the SOURCE of `halocline convert` stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from halocline.config.loading import load_params
from halocline.config.plugins import is_project_directory
from halocline.data.inspection.discovery import DiscoveredDomain, discover_domains
from halocline.data.inspection.inspection import ResolvedDataSet
from halocline.data.inspection.names import infer_role
from halocline.data.reading import ROLES
from halocline.errors import FileError, HaloclineError
from halocline.formats.annotation_file import open_annotation_file
from halocline.formats.domain import Domain
from halocline.formats.file_index import get_distinctive_words
from halocline.formats.unusable_files import describe_unusable_files
from halocline.structures.problems import Problem

_DECLARATION_SUFFIXES = (".yaml", ".yml", ".data")  # such a file stands for its directory
_MAX_ROOT_DISTANCE = 3  # from ImageSets/Main/train.txt up to its data set


@dataclass(frozen=True)
class ConversionSource:
    data_set: ResolvedDataSet  # its `domains` are those to convert
    roles: dict[str, str | None]  # by domain name
    is_whole: bool  # whether the domains should cover all labels in the data set
    problems: list[Problem] = field(default_factory=list)
    classes: Sequence[str] | None = None
    adapt_names: frozenset[str] = frozenset()  # the domains whose labels must not be read


def open_conversion_source(
    path: Path, names: Sequence[str] = (), unlabelled_as_empty: bool = False
) -> ConversionSource:
    """Open a project, a data set, a directory inside one, or a label file. `names` selects among the domains."""
    if not path.exists():
        raise HaloclineError(f"{path} does not exist. Give a data set's directory, a project or a label file.")
    if is_project_directory(path):
        return _open_project(path, names, unlabelled_as_empty)
    if names and not path.is_dir():
        raise HaloclineError(f"--domain selects from a directory, but {path} is a file. Remove --domain.")
    # A symlinked file belongs to the data set that holds the link.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if path.is_file() and path.suffix.lower() in _DECLARATION_SUFFIXES:
        path = path.parent
    errors: list[tuple[bool, HaloclineError]] = []
    for root in [path] if names else _list_root_candidates(path):
        has_media = False
        try:
            data_set = ResolvedDataSet(root, unlabelled_as_empty=unlabelled_as_empty)
            has_media = bool(data_set.index.images or data_set.index.videos)
            return _select_domains(data_set, path, names)
        except HaloclineError as error:
            errors.append((has_media and isinstance(error, FileError), error))
    # A defect in a file, found where there are images, explains more than the errors of a root that is too deep.
    raise max(errors, key=lambda pair: pair[0])[1]


def _list_root_candidates(path: Path) -> list[Path]:
    """Return the directories that may hold both the images and the labels of `path`, the nearest first.

    A label file's images may be in a sibling directory. Other ancestors may hold a whole disk, so they are searched
    only if they have the layout of a data set.
    """
    roots = [path if path.is_dir() else path.parent]
    for parent in roots[0].parents[:_MAX_ROOT_DISTANCE]:
        has_layout = any(_is_layout_name(entry.name) for entry in parent.glob("[!.]*"))
        if parent != parent.parent and (has_layout or (path.is_file() and parent == roots[0].parent)):
            roots.append(parent)
    return roots


def _is_layout_name(name: str) -> bool:
    """Tell whether `name` is one like `images`, `labels`, `annotations.json`, `ImageSets` or `data.yaml`."""
    return name.lower() in ("imagesets", "data.yaml") or not get_distinctive_words(Path(name).stem)


def _select_domains(data_set: ResolvedDataSet, path: Path, names: Sequence[str]) -> ConversionSource:
    """`path` is the root of `data_set`, or a directory or file below it."""
    root = data_set.index.root
    problems: list[Problem] = []
    if path == root:
        domains = {domain.name: domain for domain in discover_domains(data_set.catalog, problems)}
        if names:
            domains = {
                name: domains.get(name) or _cache_labels(data_set.find_domain(name, "--domain")) for name in names
            }
    elif path.is_dir() and any(entry.is_dir() for entry in path.glob("[!.]*")):
        domains = _discover_domains_below(data_set, f"{path.relative_to(root).as_posix()}/", problems)
    else:
        domain = _cache_labels(_find_domain_at(data_set, path))
        domains = {Path(domain.name).name if get_distinctive_words(path.stem) else domain.name: domain}
    if not any(domain.read_labels([]) for domain in domains.values()):
        raise HaloclineError(
            f"Found no labelled images in {path}{describe_unusable_files(data_set.index)}. Give a directory that holds "
            "both the images and their labels, or a label file."
        )
    # A domain such as `.` or `labels` is named after the directory that holds it.
    data_set.domains = domains = {
        name if get_distinctive_words(name) else f"{root.name}/{name}": domain for name, domain in domains.items()
    }
    roles = {name: domain.role or infer_role(name) for name, domain in domains.items()}
    return ConversionSource(data_set, roles, path == root and not names, problems)


def _discover_domains_below(
    data_set: ResolvedDataSet, prefix: str, problems: list[Problem]
) -> dict[str, DiscoveredDomain]:
    """Return the part of each domain whose paths start with `prefix`, so that `images` keeps its splits apart."""
    domains = {}
    for domain in discover_domains(data_set.catalog, problems):
        if images := [image for image in domain.list_images() if image.startswith(prefix)]:
            domains[domain.name] = DiscoveredDomain(domain.source, images)
            domains[domain.name].role = domain.role
    return domains


def _find_domain_at(data_set: ResolvedDataSet, path: Path) -> Domain:
    address = path.relative_to(data_set.index.root).as_posix()
    if path.is_dir():
        return data_set.find_domain(f"./{address}", "SOURCE")
    if (file := open_annotation_file(data_set.index, address)).reader:
        return file
    return data_set.find_domain(address, "SOURCE")


def _cache_labels(domain: Domain) -> DiscoveredDomain:
    return DiscoveredDomain(domain, domain.list_images())


def _open_project(directory: Path, names: Sequence[str], unlabelled_as_empty: bool) -> ConversionSource:
    """Read the domains as the pipeline does: with the project's splits, `data.rename` and `data.classes`."""
    params = load_params(directory / "params.yaml").data
    params = params.model_copy(update={"unlabelled_as_empty": params.unlabelled_as_empty or unlabelled_as_empty})
    data_set = ResolvedDataSet.from_params(params, directory)
    roles: dict[str, str | None] = {}
    for role in ROLES:
        for name in getattr(params, role):
            roles.setdefault(name, role)
    roles = {name: roles.get(name) for name in names or roles}
    data_set.domains = {
        name: data_set.find_domain(name, f"data.{role}" if role else "--domain", images_only=role == "adapt")
        for name, role in roles.items()
    }
    adapt_names = frozenset(name for name, role in roles.items() if role == "adapt")
    return ConversionSource(data_set, roles, not names, [], params.classes, adapt_names)
