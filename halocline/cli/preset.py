"""`halocline preset`."""

from pathlib import Path
from typing import Annotated

import typer


def preset(
    name: Annotated[str, typer.Argument(help="A benchmark such as s-uodac2020, or default to restore the defaults.")],
) -> None:
    """Apply a preset to params.yaml, keeping its comments."""
    from halocline.config.presets import apply_preset

    changes = apply_preset(name, Path("params.yaml"))
    for key, (old, new) in changes.items():
        print(f"{key}: {old} -> {new}")
    print(f"params.yaml has the {name} preset ({len(changes)} changed).")
