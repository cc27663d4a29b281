"""The class names that the numbers in YOLO label files refer to."""

import re
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any

from ruamel.yaml import YAML

from halocline.config import limits
from halocline.config.yaml_limits import MAX_YAML_BYTES, YAML_ERRORS, check_yaml
from halocline.errors import FileError
from halocline.formats.file_index import FileIndex, get_stem, get_suffix, list_ancestors

_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class ClassNameMap:
    file: str
    names: dict[int, str]
    has_keypoints: bool = False  # the numbers after a box are keypoints, and do not make a polygon


def find_class_names(index: FileIndex, label_file: str, image: str) -> ClassNameMap:
    """Read the nearest data.yaml, classes.txt or Darknet .names file, beside or above the labels or the images."""
    label_directory = dirname(label_file)

    def search() -> ClassNameMap:
        directories = {*list_ancestors(label_directory), *list_ancestors(dirname(image))}
        for directory in sorted(directories, key=lambda each: (-len(each), each)):
            if class_names := _get_directory_class_names(index, directory):
                return class_names
        cause = "no file names the class numbers of its YOLO labels"
        raise index.build_error(label_directory or ".", cause, "Add a data.yaml with `names`, or a classes.txt")

    return index.compute_once((find_class_names, label_directory, dirname(image)), search)


def read_class_name_file(index: FileIndex, file: str) -> ClassNameMap:
    """Line N, counted from 0, names class N. A blank line keeps its number, as in labelImg and Darknet."""
    lines = map(str.strip, re.split(r"\r*\n|\r", index.read_text(file, limits.MAX_LABEL_BYTES)))
    names = enumerate(line for line in lines if not line.startswith("# "))
    return ClassNameMap(file, {number: name for number, name in names if name})


def parse_yaml_class_names(index: FileIndex, file: str, settings: dict[Any, Any]) -> ClassNameMap:
    written = settings["names"]
    names = dict(enumerate(written)) if isinstance(written, list) else written
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", str(number)) and isinstance(name, str) and name.strip() and not _SURROGATE.search(name)
        for number, name in names.items()
    ):
        fix = "Make it a list of names, or a map from numbers to names"
        raise index.build_error(file, f"names is {written!r:.60}", fix)
    return ClassNameMap(file, {int(number): str(name) for number, name in names.items()}, "kpt_shape" in settings)


def read_dataset_yaml(index: FileIndex, file: str) -> dict[Any, Any] | None:
    """Return the settings of a data set, or None for a YAML file without `names`.

    Every value is read as text, so that a class or directory named 007 or 1.10 keeps its spelling.
    """
    is_expected = get_stem(file).lower() in ("data", "dataset") or "names:" in index.read_head(file)
    try:
        check_yaml(content := index.read_bytes(file, MAX_YAML_BYTES))
        settings = YAML(typ="base", pure=True).load(content)
    except FileError:
        if is_expected:
            raise
        return None
    except YAML_ERRORS as error:
        if is_expected:
            cause = f"not valid YAML ({' '.join(str(error).replace('<byte string>', basename(file)).split())[:300]})"
            raise index.build_error(file, cause, "Correct it and save it as UTF-8") from error
        return None
    if not (isinstance(settings, dict) and "names" in settings):
        return None
    return {key: value for key, value in settings.items() if key == "names" or value not in _NULLS}


def _get_directory_class_names(index: FileIndex, directory: str) -> ClassNameMap | None:
    def read_all() -> ClassNameMap | None:
        maps = [each for file in index.files.get(directory, ()) if (each := _read_class_names(index, file))]
        if other := next((each for each in maps if each.names != maps[0].names), None):
            raise index.build_error(maps[0].file, f"its class names differ from those in {other.file}", "Keep only one")
        return max(maps, key=lambda each: each.has_keypoints, default=None)

    return index.compute_once((_get_directory_class_names, directory), read_all)


def _read_class_names(index: FileIndex, file: str) -> ClassNameMap | None:
    if get_suffix(file) == ".names" or basename(file).lower() in ("classes.txt", "_darknet.labels"):
        return read_class_name_file(index, file)
    if get_suffix(file) in (".yaml", ".yml") and (settings := read_dataset_yaml(index, file)):
        return parse_yaml_class_names(index, file, settings)
    return None
