"""Run `predict` and `count` in the test's process, and read what they write."""

import csv
from pathlib import Path

from typer.testing import CliRunner

from halocline.cli import app
from halocline.errors import HaloclineError


def run_command(*arguments, error=None):
    """Return the command's output. It must succeed, or with `error` raise a HaloclineError that contains that text."""
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if result.exception is not None and not isinstance(result.exception, HaloclineError | SystemExit):
        raise result.exception
    if error is None:
        assert result.exit_code == 0, (result.output, result.exception)
    else:
        assert isinstance(result.exception, HaloclineError), (result.output, result.exception)
        assert error in str(result.exception)
    return result.output


def read_table(name, directory="out"):
    """Return the rows of `NAME.csv` as lists, the header first."""
    with Path(directory, f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def read_columns(name, *columns, directory="out"):
    """Return the rows of `NAME.csv` as tuples of these columns."""
    header, *rows = read_table(name, directory)
    return [tuple(row[header.index(column)] for column in columns) for row in rows]


def read_files(directory="."):
    """Return the content of every file below `directory`, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_outputs(directory="out"):
    """Return `read_files` of a results directory without its store."""
    return {name: content for name, content in read_files(directory).items() if not name.startswith("store/")}
