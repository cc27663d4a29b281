"""Standard output for commands and stages."""

import sys
from io import TextIOWrapper


def configure_console(line_buffering: bool = False) -> None:
    """Escape characters that the console's encoding lacks instead of raising an error."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=line_buffering or None)
