"""The generated scenes in data/demo.

The directory is not a stage output, because DVC deletes outputs and users put their own images there. A manifest
identifies generated files, and the directory is replaced only while it contains nothing else.
"""

import json
import shutil
import tempfile
from pathlib import Path

from halocline.config.data import DEMO_ROOT
from halocline.config.schema import Params
from halocline.io.hashing import compute_fingerprint, hash_file
from halocline.pipeline.file_states import get_workspace_directory
from halocline.pipeline.sources import SourceIndex

MANIFEST_NAME = ".generated"
FILE_BROWSER_FILES = (".DS_Store", "Thumbs.db")


def compute_demo_key(params: Params) -> str:
    """Return a hash of the parameters and code that determine the scenes."""
    sources = SourceIndex(Path())
    code = sources.hash_sources(sources.find_import_closure(["halocline.data.synthetic.write"]).values())
    return compute_fingerprint([params.seed, params.demo.model_dump(), code])


def update_demo(params: Params) -> None:
    """Generate the scenes if a data root is in data/demo, unless they are current or the directory has user files."""
    directory = Path(DEMO_ROOT)
    roots = (params.data.root, params.data.target_root)
    if not any(Path(root).resolve().is_relative_to(directory.resolve()) for root in roots):
        return
    key = compute_demo_key(params)
    if _read_manifest(directory).get("key") == key:
        return
    if not has_user_files(directory):
        directory.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".demo-", dir=directory.parent) as temporary_directory:
            new_directory = Path(temporary_directory, "new")
            _write_scenes(new_directory, params, key)
            if not has_user_files(directory):  # generating takes seconds, during which files can be added
                if directory.exists():
                    directory.rename(Path(temporary_directory, "old"))
                new_directory.rename(directory)
                return
    print(f"{DEMO_ROOT} contains your files, so it is read as it is: `seed` and `demo` generate no scenes there.")


def has_user_files(directory: Path) -> bool:
    """Return whether `directory` is a link or file, or differs in any file from its manifest."""
    if directory.is_symlink() or directory.is_file():
        return True
    expected_hashes = _read_manifest(directory).get("files", {})
    files = list_files(directory)
    return files.keys() != expected_hashes.keys() or any(
        path.is_symlink() or hash_file(path) != expected_hashes[name] for name, path in files.items()
    )


def write_manifest(directory: Path, key: str | None) -> None:
    """Record every file in `directory` as generated. With `key` None, the next run generates them again."""
    hashes = {name: hash_file(path) for name, path in list_files(directory).items()}
    (directory / MANIFEST_NAME).write_bytes(json.dumps({"key": key, "files": hashes}, sort_keys=True).encode())


def list_files(directory: Path) -> dict[str, Path]:
    """Return the files and links in `directory` by relative POSIX path, without the manifest."""
    return {
        path.relative_to(directory).as_posix(): path
        for path in directory.rglob("*")
        if (path.is_symlink() or not path.is_dir()) and path.name not in (MANIFEST_NAME, *FILE_BROWSER_FILES)
    }


def _read_manifest(directory: Path) -> dict:
    try:
        return dict(json.loads((directory / MANIFEST_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _write_scenes(directory: Path, params: Params, key: str) -> None:
    workspace_scenes = get_workspace_directory() / DEMO_ROOT
    if _read_manifest(workspace_scenes).get("key") == key:
        shutil.copytree(workspace_scenes, directory)
        return
    from halocline.data.synthetic.write import write_demo

    write_demo(directory, params.seed, params.demo.images_per_water, params.demo.test_images)
    write_manifest(directory, key)
    print(f"Generated the demo scenes in {DEMO_ROOT}")
