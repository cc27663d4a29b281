"""Class names: how they are compared, collected and renamed."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from halocline.errors import HaloclineError
from halocline.formats.file_index import normalise_name
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem


@lru_cache(maxsize=4096)
def normalise_class_name(name: str) -> str:
    """Return the key by which classes are compared. `Sea Urchin`, `sea  urchin` and `SeaUrchin` have the same."""
    return "".join(normalise_name(unicodedata.normalize("NFKC", name)).split())


def collect_classes(names: Iterable[str]) -> list[str]:
    """Return the distinct classes among `names`, in alphabetical order, each in its most frequent spelling."""
    counts = Counter(" ".join(name.split()) for name in names)
    spellings: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings.setdefault(normalise_class_name(name), name)
    return sorted(spellings.values(), key=normalise_name)


def build_class_index(classes: Sequence[str]) -> dict[str, int]:
    """Map the normalised name of each class to its label."""
    labels: dict[str, int] = {}
    for label, name in enumerate(classes):
        if (first := labels.setdefault(normalise_class_name(name), label)) != label:
            raise HaloclineError(f"data.classes: {classes[first]!r} and {name!r} are the same class. Remove one.")
    return labels


class Renaming:
    """Pairs of an old name and a new one, or None to drop the class. Each box is renamed once, so pairs may swap."""

    def __init__(self, pairs: Iterable[Sequence[str | None]]) -> None:
        self._pairs: dict[str, tuple[str, str | None]] = {}
        self._seen_keys: set[str] = set()
        for old, new in pairs:
            if self._pairs.setdefault(normalise_class_name(str(old)), (str(old), new))[1] != new:
                raise HaloclineError(f"data.rename: {old!r} is given two different names. Keep one.")

    def rename_boxes(self, labels: Labels) -> Labels:
        if not self._pairs:
            return labels
        boxes = []
        for box in labels.boxes:
            self._seen_keys.add(key := normalise_class_name(box.name))
            if name := self._pairs.get(key, (key, box.name))[1]:
                boxes.append(box._replace(name=name))
        return replace(labels, boxes=boxes)

    def list_unused_names(self) -> list[Problem]:
        """Return a problem for each old name that no box has had so far, and is probably misspelt."""
        names = [old for key, (old, _) in self._pairs.items() if key not in self._seen_keys]
        fix = "Correct its spelling or remove it"
        return [Problem("params.yaml", f"data.rename: no box is a {old!r}", "name ignored", fix) for old in names]
