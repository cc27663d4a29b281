"""The parameters and files that a running stage may read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import cast

from halocline.config.loading import load_params, read_yaml
from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.io.hashing import ImageHashVerifier, compute_fingerprint
from halocline.pipeline.definitions import get_parameter, read_stage_definitions
from halocline.pipeline.file_states import read_file_states
from halocline.pipeline.fingerprints import PREPARE_STAGE, FingerprintBuilder
from halocline.pipeline.outputs import check_dependencies_complete

PARAMS_PATH = Path("params.yaml")
TABLES = Path("data/tables")


class StageInputs:
    """The inputs of the stage `name` of the project in the working directory, as they are at construction."""

    def __init__(self, name: str) -> None:
        self._initial_values = read_yaml(PARAMS_PATH)
        self._params = load_params(PARAMS_PATH)
        self._stages = read_stage_definitions(Path(), self._params)
        if name not in self._stages:
            raise HaloclineError(f"dvc.yaml has no stage named {name}. Add it, or run `halocline upgrade`.")
        self.stage = self._stages[name]
        builder = FingerprintBuilder(Path(), self._params)
        self.is_skipped = builder.is_skipped(self.stage)
        self._parameter_keys = builder.list_parameter_keys(self.stage)
        self._fingerprint = builder.build(self.stage)
        self._files = [path for path in self.stage.dependencies if path != self.stage.fingerprint_path]
        parent_model = builder.find_parent_model(self.stage)
        self._monitored_files = [*self._files, *([parent_model] if parent_model else [])]
        self._initial_states = read_file_states(self._monitored_files)
        self._image_verifiers: list[ImageHashVerifier] = []

    def select_params(self) -> Params:
        """Return an object with only the declared parameters: DVC would not rerun the stage for any other.

        A stage that depends on a table also gets data.root. The table has each image's hash, so the location of the
        images does not affect the outputs.
        """
        if self.stage.name == PREPARE_STAGE:
            return self._params
        if self.stage.parameter_keys is None:
            return Params.model_construct(**{key: getattr(self._params, key) for key in self._parameter_keys})
        selected = SimpleNamespace()
        keys = [*self._parameter_keys, *(["data.root"] if self._list_image_tables() else [])]
        for section, _, leaf in (key.partition(".") for key in keys):
            value = getattr(self._params, section)
            if section in keys:
                setattr(selected, section, value)
            else:
                setattr(vars(selected).setdefault(section, SimpleNamespace()), leaf, getattr(value, leaf))
        return cast(Params, selected)

    def compute_hash(self) -> str:
        """Return a hash of the stage's parameters, code and data."""
        return compute_fingerprint(self._fingerprint.decode(), self._files)

    @contextmanager
    def monitor(self) -> Iterator[None]:
        """Verify the inputs before and after the block, which runs the stage."""
        if "DVC_STAGE" not in os.environ:
            check_dependencies_complete(self.stage, self._stages.values())
        elif self.stage.fingerprint_path in self.stage.dependencies:
            self._refresh_fingerprint()
        if not self.is_skipped:
            root = Path(self._params.data.root)
            self._image_verifiers = [ImageHashVerifier.from_table(root, table) for table in self._list_image_tables()]
        self.check_unchanged()
        yield
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise HaloclineError if an input has changed. DVC would record its new value as the one that was used."""
        values = read_yaml(PARAMS_PATH)
        states = read_file_states(self._monitored_files)
        changes = [
            f"{key} in {PARAMS_PATH}"
            for key in self._parameter_keys
            if get_parameter(values, key) != get_parameter(self._initial_values, key)
        ]
        changes += sorted(file for file, _ in states.items() ^ self._initial_states.items())
        if changes:
            raise HaloclineError(
                f"{changes[0]} changed while the stage was running, so its outputs would not match dvc.lock. "
                "Run the same command again."
            )
        for verifier in self._image_verifiers:
            verifier.check_all()

    def _refresh_fingerprint(self) -> None:
        """Make DVC record the code and options in use, also after an edit since the prepare stage ran."""
        path = self.stage.fingerprint_path
        if not path.is_file() or path.read_bytes() != self._fingerprint:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, self._fingerprint)

    def _list_image_tables(self) -> list[Path]:
        roles = {Path(path.relative_to(TABLES).parts[0]).stem for path in self._files if TABLES in path.parents}
        tables = sorted(TABLES.glob("*/images.parquet"))
        return [table for table in tables if table.parent.name in roles or TABLES in self._files]
