"""Domains made of other domains' images."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from halocline.formats.domain import Domain
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem


class Composite(Domain):
    @abstractmethod
    def select_images(self) -> dict[Domain, list[str]]:
        """Return the images taken from each domain."""

    @cached_property
    def _parts(self) -> dict[Domain, list[str]]:
        return self.select_images()

    @property
    def requires_all_labels(self) -> bool:  # type: ignore[override]
        return all(domain.requires_all_labels for domain in self._parts)

    def list_images(self) -> list[str]:
        return [image for images in self._parts.values() for image in images]

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        """Only the selected images' labels are read, since the others may belong to an adapt or test domain."""
        labels: dict[str, Labels] = {}
        requested = None if images is None else set(images)
        for domain, own_images in self._parts.items():
            if selected := sorted(set(own_images) if requested is None else requested.intersection(own_images)):
                labels |= domain.read_labels(problems, selected)
        return labels


class Union(Composite):
    kind = "union"

    def __init__(self, name: str, domains: Sequence[Domain]) -> None:
        self.index = domains[0].index
        self.domains = domains
        self.name = self.address = name

    @property
    def lists_empty_images(self) -> bool:  # type: ignore[override]
        return all(domain.lists_empty_images for domain in self.domains)

    def select_images(self) -> dict[Domain, list[str]]:
        return {domain: domain.list_images() for domain in self.domains}
