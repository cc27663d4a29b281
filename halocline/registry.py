"""Registries of components, architectures, backbones, layers and formats.

A built-in entry is declared only by its decorator, such as `@register_component("zoom", order=40)`. The registry finds
these decorators by parsing the source, so it lists names and attributes without importing torch, and imports a module
only when its entry is requested. The arguments of a built-in decorator must therefore be literals.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from halocline.errors import HaloclineError

Registered = TypeVar("Registered")
PACKAGE_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class Entry:
    name: str
    module: str  # the name of the module that registers it
    attributes: Mapping[str, Any]  # the decorator's keyword arguments

    @property
    def is_builtin(self) -> bool:
        return self.module.startswith("halocline.")


class Registry:
    """Entries of one `kind`. Built-in ones are in the modules under `directory`, relative to the package."""

    def __init__(self, kind: str, directory: str) -> None:
        self.kind = kind
        self._directory = PACKAGE_DIRECTORY / directory
        self._objects: dict[str, Any] = {}

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Every entry by name: the built-in ones, and those of the plug-ins imported so far."""
        decorator_name = f"register_{self.kind}"
        entries = {}
        for path in sorted(self._directory.rglob("*.py")):
            source = path.read_text(encoding="utf-8")
            if f"@{decorator_name}(" not in source:
                continue
            module = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
            for definition in ast.parse(source).body:
                for call in getattr(definition, "decorator_list", []):
                    if isinstance(call, ast.Call) and ast.unparse(call.func) == decorator_name:
                        name = ast.literal_eval(call.args[0])
                        attributes = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
                        entries[name] = Entry(name, module, attributes)
        return entries

    def register(self, name: str, **attributes: Any) -> Callable[[Registered], Registered]:
        """Return a decorator that registers a class or function as `name`."""

        def decorate(target: Registered) -> Registered:
            entry = Entry(name, target.__module__, attributes)
            existing = self.entries.get(name, entry)
            if existing.module != entry.module:
                raise HaloclineError(
                    f"{entry.module} registers the {self.kind} {name!r}, which {existing.module} already registers. "
                    "Choose another name."
                )
            self.entries[name] = entry
            self._objects[name] = target
            return target

        return decorate

    def remove_package(self, package: str) -> None:
        """Remove the entries that the modules of `package` registered."""
        for name in [name for name, entry in self.entries.items() if entry.module.startswith(f"{package}.")]:
            del self.entries[name]
            del self._objects[name]

    def load(self, name: str) -> Any:
        """Return the class or function registered as `name`, importing its module if necessary."""
        if name not in self.entries:
            raise HaloclineError(
                f"The {self.kind} {name!r} is not registered. Use one of {', '.join(sorted(self.entries))}, or run "
                "this in the project whose plugins/ directory registers it."
            )
        if name not in self._objects:
            import_module(self.entries[name].module)
        return self._objects[name]


COMPONENTS = Registry("component", "methods")
ARCHITECTURES = Registry("architecture", "modeling/architectures")
BACKBONES = Registry("backbone", "modeling/backbones")
LAYERS = Registry("layer", "modeling/layers")
FORMATS = Registry("format", "formats")
REGISTRIES = (COMPONENTS, ARCHITECTURES, BACKBONES, LAYERS, FORMATS)

register_component = COMPONENTS.register
register_architecture = ARCHITECTURES.register
register_backbone = BACKBONES.register
register_layer = LAYERS.register
register_format = FORMATS.register
