"""The source files that a script can import, found by parsing and without importing them."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from halocline.registry import PACKAGE_DIRECTORY

# The runner imports these modules to validate and select parameters. Their effect is in the parameter values.
RUNNER_MODULE = "halocline.pipeline.stage"


@dataclass(frozen=True)
class SourceFile:
    module: str
    path: Path
    content: bytes

    def list_imports(self) -> list[str]:
        """Return the absolute name of each import, also inside functions. `from a import b` gives `a.b`."""
        package_parts = self.module.split(".")[: None if self.path.name == "__init__.py" else -1]
        return [
            ".".join([*(package_parts[: len(package_parts) - level + 1] if level else []), name])
            for level, name in _parse_imports(self.content)
        ]

    def contains_string(self, text: str) -> bool:
        return any(f"{quote}{text}{quote}".encode() in self.content for quote in "\"'")


class SourceIndex:
    """The modules of the library and of one project. Other installed packages are not indexed."""

    def __init__(self, project_directory: Path) -> None:
        self._project_directory = project_directory
        self._files: dict[str, SourceFile | None] = {}
        self._directory_listings: dict[Path, set[str]] = {}

    def find_import_closure(self, modules: Iterable[str]) -> dict[str, SourceFile]:
        """Return `modules`, their parent packages and all that they import, directly or not, by module name."""
        closure: dict[str, SourceFile] = {}
        pending = list(modules)
        while pending:
            module = pending.pop()
            if not module or module in closure:
                continue
            pending.append(module.rpartition(".")[0])
            if source := self._find_module(module):
                closure[module] = source
                if module != RUNNER_MODULE:
                    pending += source.list_imports()
        return closure

    def hash_sources(self, sources: Iterable[SourceFile]) -> dict[str, str]:
        """Return the hash of each source, and of each resource beside it whose name it contains as a string."""
        hashes = {}
        for source in sources:
            hashes[source.module] = hash_text(source.content)
            for path in self._list_resources(source):
                name = path.relative_to(source.path.parent).as_posix()
                hashes[f"{source.module}:{name}"] = hash_text(path.read_bytes())
        return dict(sorted(hashes.items()))

    def _find_module(self, module: str) -> SourceFile | None:
        if module not in self._files:
            *packages, name = parts = module.split(".")
            root = PACKAGE_DIRECTORY.parent if parts[0] == PACKAGE_DIRECTORY.name else self._project_directory
            directory = root.joinpath(*packages)
            self._files[module] = None
            # The listing is case-sensitive on every file system: `Detector` must not match detector.py.
            for entry, path in ((name, directory / name / "__init__.py"), (f"{name}.py", directory / f"{name}.py")):
                if entry in self._list_directory(directory) and path.is_file():
                    self._files[module] = SourceFile(module, path, path.read_bytes())
                    break
        return self._files[module]

    def _list_directory(self, directory: Path) -> set[str]:
        if directory not in self._directory_listings:
            self._directory_listings[directory] = {path.name for path in directory.glob("*")}
        return self._directory_listings[directory]

    def _list_resources(self, source: SourceFile) -> Iterator[Path]:
        if source.path.parent == self._project_directory:  # its neighbours are data and outputs
            return
        for name in self._list_directory(source.path.parent):
            path = source.path.with_name(name)
            if path.suffix != ".py" and source.contains_string(name) and not (path / "__init__.py").exists():
                yield from (file for file in (path, *path.rglob("*")) if file.is_file() and file.suffix != ".pyc")


def hash_text(content: bytes) -> str:
    """Return a hash that does not depend on line endings, which git may convert."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


@cache
def _parse_imports(content: bytes) -> list[tuple[int, str]]:
    """Return the relative level and name of each import. Invalid syntax gives none: Python reports it on import."""
    try:
        pending: list[ast.AST] = [ast.parse(content)]
    except (SyntaxError, ValueError):
        return []
    imports = []
    while pending:
        match node := pending.pop():
            case ast.Import():
                imports += [(0, alias.name) for alias in node.names]
            case ast.ImportFrom():
                prefix = f"{node.module}." if node.module else ""
                imports += [(node.level, prefix + alias.name) for alias in node.names]
            case ast.If(test=ast.Name(id="TYPE_CHECKING")):
                pending += node.orelse
            case _:
                pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return imports
