"""The `halocline` command.

Each module defines one command, as a function with the name of the module. Commands import their dependencies inside
that function, so that `--help` does not import torch.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules

import typer

from halocline.errors import HaloclineError
from halocline.pipeline.console import configure_console
from halocline.runtime.allocator import configure_garbage_collector

INFERENCE_COMMANDS = ("predict", "count", "review")

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback()
def halocline(context: typer.Context) -> None:
    """Train object detectors that keep working when the water, weather or camera changes."""
    if find_spec("torch") is None:
        if context.invoked_subcommand not in INFERENCE_COMMANDS:
            raise HaloclineError(
                f"`halocline {context.invoked_subcommand}` needs torch, which the inference-only installation lacks. "
                f"That has {', '.join(INFERENCE_COMMANDS)}. For the rest, run `pip install .` in a clone of Halocline."
            )
        return  # Plug-ins import torch, and a compiled model needs none of them.

    from halocline.config.plugins import find_project_directory, load_plugins

    if project_directory := find_project_directory(Path.cwd()):
        load_plugins(project_directory)


for module in iter_modules(__path__):
    app.command()(getattr(import_module(f"{__name__}.{module.name}"), module.name))


def main() -> None:
    configure_garbage_collector()
    configure_console()
    try:
        app()
    except HaloclineError as error:
        sys.exit(f"Error: {error}")
