"""Point the imports of a user's script, written for version 0.2.0, at the modules that now define those names."""

import ast
from collections import defaultdict
from functools import cache

from halocline.project.template import LIBRARY, list_files

MOVED_PACKAGES = {"halocline.params": "halocline.config"}
OLD_RUNNER = "stages._stage"
NEW_RUNNER = "halocline.pipeline.stage"


def migrate_imports(content: bytes) -> tuple[bytes, list[str]]:
    """Return the script with updated `from` imports, and the imported names that the library no longer has."""
    try:
        nodes = [node for node in ast.walk(ast.parse(content)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except (SyntaxError, ValueError):
        return content, []
    lines = content.splitlines(keepends=True)
    unresolved_names = []
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        prefix = _get_import_prefix(node)
        old_names = [prefix + alias.name for alias in node.names]
        new_names = [_find_new_name(name) for name in old_names]
        if new_names == old_names:
            continue
        if None in new_names:
            unresolved_names += [old for old, new in zip(old_names, new_names, strict=True) if not new]
            continue
        if not prefix and not all(alias.asname and "." in alias.name for alias in node.names):
            # `import a.b` binds `a`, so each use of the module would have to change too.
            unresolved_names += [old for old, new in zip(old_names, new_names, strict=True) if old != new]
            continue
        statements = []
        for alias, new_name in zip(node.names, new_names, strict=True):
            module, _, name = str(new_name).rpartition(".")
            local_name = alias.asname or alias.name
            statements.append(f"from {module} import {name}" + (f" as {local_name}" if local_name != name else ""))
        start = node.lineno - 1
        end = node.end_lineno or node.lineno
        before = lines[start][: node.col_offset]
        after = lines[end - 1][node.end_col_offset :]
        lines[start:end] = [before + "; ".join(statements).encode() + after]
    return b"".join(lines), sorted(unresolved_names)


def _get_import_prefix(node: ast.Import | ast.ImportFrom) -> str:
    """Return `a.b.` for `from a.b import c`. A relative import is resolved as in a script directly in stages/."""
    if isinstance(node, ast.Import):
        return ""
    return "".join(f"{part}." for part in ("stages" if node.level else None, node.module) if part)


def _find_new_name(name: str) -> str | None:
    """Return the current dotted name of a module or definition, or None if no unique one exists."""
    name = name.replace(OLD_RUNNER, NEW_RUNNER)
    for old_package, new_package in MOVED_PACKAGES.items():
        name = name.replace(f"{old_package}.", f"{new_package}.")
    if not name.startswith("halocline.") or name in ("halocline.load", f"{NEW_RUNNER}.*"):
        return name
    candidates = _index_library().get(name.rpartition(".")[2], [])
    if name in candidates:
        return name
    return candidates[0] if len(candidates) == 1 else None


@cache
def _index_library() -> dict[str, list[str]]:
    """Return the dotted names of the library's modules and top-level definitions, by their last part."""
    index = defaultdict(list)
    for path in list_files(LIBRARY, ["**/*.py"]):
        module = ".".join([LIBRARY.name, *path.with_suffix("").parts]).removesuffix(".__init__")
        index[module.rpartition(".")[2]].append(module)
        for node in ast.parse((LIBRARY / path).read_bytes()).body:
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.Assign(targets=[ast.Name(id=name)])
                    | ast.AnnAssign(target=ast.Name(id=name))
                ):
                    index[name].append(f"{module}.{name}")
    return index
