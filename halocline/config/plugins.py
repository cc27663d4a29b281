"""Import a project's plugins/*.py, and collect the options that they declare."""

import sys
import traceback
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

from pydantic import ValidationError

from halocline.config.fields import Section
from halocline.errors import HaloclineError
from halocline.registry import REGISTRIES, Entry

PLUGIN_PACKAGE = "plugins"


def is_project_directory(directory: Path) -> bool:
    return all((directory / name).is_file() for name in ("params.yaml", "dvc.yaml", "stages/ingest.py"))


def find_project_directory(start: Path) -> Path | None:
    """Return the project that is or contains the absolute path `start`.

    The search stops at an ancestor with another owner, so that other users cannot supply plug-ins from /tmp.
    """
    owner = start.stat().st_uid
    for directory in (start, *start.parents):
        if directory.stat().st_uid != owner:
            break
        if is_project_directory(directory):
            return directory
    return None


def load_plugins(project_directory: Path) -> None:
    """Import each plugins/NAME.py of the project as the module `plugins.NAME`, once per process.

    They replace the plug-ins of any other project. A directory without plug-ins changes nothing.
    """
    directory = (project_directory / PLUGIN_PACKAGE).resolve()
    paths = [path for path in sorted(directory.glob("*.py")) if not path.name.startswith((".", "__"))]
    if not paths:
        return
    if list(getattr(sys.modules.get(PLUGIN_PACKAGE), "__path__", [])) != [str(directory)]:
        unload_plugins()
        package = sys.modules[PLUGIN_PACKAGE] = ModuleType(PLUGIN_PACKAGE)
        package.__path__ = [str(directory)]
    invalidate_caches()
    for path in paths:
        _import_plugin(path)


def unload_plugins() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == PLUGIN_PACKAGE]:
        del sys.modules[name]
    for registry in REGISTRIES:
        registry.remove_package(PLUGIN_PACKAGE)


def collect_plugin_options(reserved_names: set[str]) -> dict[str, type[Section]]:
    """Return the nested `Options` class of each plug-in entry that has one, by the entry's name.

    `reserved_names` cannot be the names of such entries.
    """
    options_by_name: dict[str, type[Section]] = {}
    for registry in REGISTRIES:
        for name, entry in registry.entries.items():
            options = None if entry.is_builtin else getattr(registry.load(name), "Options", None)
            if options is None:
                continue
            if name in reserved_names or options_by_name.setdefault(name, options) is not options:
                raise _build_options_error(entry, f"params.yaml already uses the name {name}. Choose another name")
            _check_options(entry, options)
    return options_by_name


def _check_options(entry: Entry, options: object) -> None:
    if not (isinstance(options, type) and issubclass(options, Section)):
        raise _build_options_error(entry, "it must be a subclass of halocline.config.fields.Section")
    try:
        options.model_validate(options().model_dump(warnings=False))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise _build_options_error(entry, f"{key} needs a valid default value") from None


def _build_options_error(entry: Entry, problem: str) -> HaloclineError:
    return HaloclineError(f"{entry.module.replace('.', '/')}.py: invalid Options of {entry.name!r}: {problem}.")


def _import_plugin(path: Path) -> None:
    if "." in path.stem:
        raise HaloclineError(f"Cannot import the plug-in {path}: its name has a second dot. Rename it.")
    # Cached bytecode is validated by size and whole seconds, so it can hide an edit that the code hash detects.
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        import_module(f"{PLUGIN_PACKAGE}.{path.stem}")
    except Exception as error:
        unload_plugins()
        frames = traceback.extract_tb(error.__traceback__)
        locations = [(frame.filename, frame.lineno) for frame in frames if Path(frame.filename).parent == path.parent]
        location = "{}, line {}".format(*locations[-1]) if locations else path
        raise HaloclineError(
            f"Cannot import the plug-in {location}: {type(error).__name__}: {str(error).rstrip('.')}. "
            f"Correct it, or move it out of {PLUGIN_PACKAGE}/."
        ) from None
    finally:
        sys.dont_write_bytecode = previous_setting
