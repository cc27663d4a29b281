"""Build one data set into a new directory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.datasets import reef, traffic, waters
from benchmarks.datasets.source import read_export
from halocline.errors import HaloclineError

BUILDERS = {
    "waters": (waters.build_waters, waters.PUBLISHED_COUNTS),
    "traffic": (traffic.build_traffic, traffic.PUBLISHED_COUNTS),
    "reef": (reef.build_reef, reef.PUBLISHED_COUNTS),
}


def build_dataset(name: str, source_directory: Path, output_directory: Path) -> dict[str, tuple[int, int]]:
    """Return the built and the published image count of each domain. `output_directory` appears only on success."""
    if output_directory.exists() or output_directory.resolve().is_relative_to(source_directory.resolve()):
        raise HaloclineError(f"--out {output_directory} exists or lies inside the download. Pass a new directory.")
    build, published_counts = BUILDERS[name]
    images = read_export(source_directory)
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        partial_directory = Path(temporary_directory) / name
        partial_directory.mkdir()
        image_counts = build(images, partial_directory)
        if not image_counts:
            raise HaloclineError(f"No file name in {source_directory} belongs to {name}. Check which download it is.")
        partial_directory.rename(output_directory)
    return {domain: (image_counts.get(domain, 0), count) for domain, count in published_counts.items()}
