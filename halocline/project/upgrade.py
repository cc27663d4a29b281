"""Upgrade a project to the installed version, keeping the user's edits."""

import glob
import json
import re
import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from ruamel.yaml import YAML

from halocline.config.data import DEMO_ROOT
from halocline.config.loading import load_params, read_yaml
from halocline.config.presets import add_missing_keys
from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.io.git import run_git
from halocline.project import template
from halocline.project.demo_migration import adopt_generated_demo
from halocline.project.import_migration import migrate_imports
from halocline.project.pipeline_merge import merge_pipeline
from halocline.project.untracked_data import untrack_data_roots

VENDORED_RECORD = Path(__file__).with_name("template-0.2.0.json")  # for projects that have no record of their own
VENDORED_DIRECTORIES = ("halocline", "docs", "stages")
BACKUP_DIRECTORY = "upgrade-backup"
RENAMED_SUFFIX = "_user"  # for a stage or script of the user whose name the new template uses


def upgrade_project(directory: Path) -> list[str]:
    """Upgrade the project in `directory`, and return messages that describe each change."""
    params = load_params(directory / "params.yaml")
    messages = []
    try:
        if adopt_generated_demo(directory):
            messages.append(f"{DEMO_ROOT} is no longer a stage output, so DVC never deletes it.")
        if not _is_checkout(directory):
            upgrade = TemplateUpgrade(directory)
            upgrade.apply()
            messages += upgrade.messages
        messages += untrack_data_roots(directory / "dvc.yaml", directory, params)
        # DVC requires every key that a stage declares, even one that has a default.
        messages += [f"Added {key} to params.yaml." for key in add_missing_keys(directory / "params.yaml")]
    except OSError as error:
        raise HaloclineError(
            f"Cannot upgrade {error.filename}: {error.strerror}. Correct that, and run `halocline upgrade` again."
        ) from None
    return messages


def _is_checkout(directory: Path) -> bool:
    """Return whether `directory` is Halocline's own source, which git updates."""
    return (directory / "halocline/registry.py").is_file() and (directory / "halocline/pipeline/stage.py").is_file()


class TemplateUpgrade:
    """A three-way merge of the template that a project was made from, the project, and the installed template.

    All changes are computed before any file is written. A file with edits is first copied to a backup directory.
    """

    def __init__(self, directory: Path) -> None:
        self.messages: list[str] = []
        self._directory = directory
        self._source = template.get_template_directory()
        self._is_vendored = not (directory / template.RECORD).exists()
        record_path = VENDORED_RECORD if self._is_vendored else directory / template.RECORD
        try:
            record = json.loads(record_path.read_bytes())
            self._base_hashes: dict[str, list[str]] = record["hashes"]
            self._base_pipeline: str = record["dvc.yaml"]
            self._base_requirements: str = record["requirements.txt"]
        except (ValueError, KeyError, TypeError):
            raise HaloclineError(f"{record_path} is invalid. Restore it with `git checkout {record_path}`.") from None
        self._contents: dict[str, bytes | None] = {}  # by relative path; None deletes the file
        self._script_renames: dict[str, str] = {}  # stems in stages/
        self._stage_renames: dict[str, str] = {}
        self._backup_names: set[str] = set()
        candidates = (Path(BACKUP_DIRECTORY, str(number)) for number in count(1))
        self._backup_directory = next(path for path in candidates if not (directory / path).exists())

    def apply(self) -> None:
        script_names = [path.as_posix() for path in template.list_files(self._source, [template.SCRIPTS])]
        for name in script_names:
            self._merge_script(name)
        self._remove_obsolete_files(script_names)
        self._merge_pipeline()
        self._merge_requirements()
        self._migrate_user_scripts(script_names)
        for name in template.SETTINGS:
            if not (self._directory / name).exists():
                self._contents[name] = (self._source / name).read_bytes()
        self._contents[template.RECORD] = template.format_record().encode()  # last, so an interrupted run repeats
        self._write_files()

    def _read(self, name: str) -> bytes | None:
        path = self._directory / name
        return path.read_bytes() if path.is_file() else None

    def _is_edited(self, name: str) -> bool:
        content = self._read(name)
        return content is not None and template.hash_blob(content) not in self._base_hashes.get(name, [])

    def _back_up(self, name: str) -> Path:
        self._backup_names.add(name)
        return self._backup_directory / name

    def _merge_script(self, name: str) -> None:
        new_content = (self._source / name).read_bytes()
        if not self._is_edited(name) or self._read(name) == new_content:
            self._contents[name] = new_content
        elif name not in self._base_hashes:
            self._rename_user_script(Path(name))
            self._contents[name] = new_content
        elif template.hash_blob(new_content) in self._base_hashes.get(name, []):
            self.messages.append(f"Kept your edit of {name}.")
        elif merged := self._merge_text(name, new_content):
            self._contents[name] = migrate_imports(merged)[0]
            self.messages.append(f"Merged your edit of {name}; check it. Your version is {self._back_up(name)}.")
        else:
            self._contents[name] = new_content
            self.messages.append(
                f"Cannot carry over your edit of {name}: this version changes the same lines. Your version is "
                f"{self._back_up(name)}; repeat the edit in the new script."
            )

    def _rename_user_script(self, path: Path) -> None:
        new_path = path
        while (self._directory / new_path).exists():
            new_path = new_path.with_stem(new_path.stem + RENAMED_SUFFIX)
        self._script_renames[path.stem] = new_path.stem
        self._contents[new_path.as_posix()] = self._read(path.as_posix())
        self._back_up(path.as_posix())
        self.messages.append(f"Renamed your {path.as_posix()} to {new_path.name}: this version uses that name.")

    def _rename_script_references(self, content: bytes) -> bytes:
        for stem, new_stem in self._script_renames.items():
            content = re.sub(rb"(\bstages[./])%b\b" % stem.encode(), rb"\g<1>" + new_stem.encode(), content)
        return content

    def _merge_text(self, name: str, new_content: bytes) -> bytes | None:
        """Return git's three-way merge, or None if it conflicts or the project's history lacks the base version."""
        for blob_hash in self._base_hashes.get(name, []):
            try:
                base_content = run_git(self._directory, "cat-file", "blob", blob_hash).encode() + b"\n"
            except HaloclineError:
                continue
            versions = {"user": self._read(name) or b"", "base": base_content, "new": new_content}
            with tempfile.TemporaryDirectory() as temporary_directory, suppress(HaloclineError):
                for file_name, content in versions.items():
                    Path(temporary_directory, file_name).write_bytes(content.replace(b"\r\n", b"\n"))
                run_git(Path(temporary_directory), "merge-file", *versions)
                return Path(temporary_directory, "user").read_bytes()
            break
        return None

    def _remove_obsolete_files(self, script_names: list[str]) -> None:
        names = {name for name in self._base_hashes if name.startswith(VENDORED_DIRECTORIES)} - set(script_names)
        if self._is_vendored:  # Any halocline/ directory would shadow the installed library.
            names |= {path.as_posix() for path in template.list_files(self._directory, ["halocline/**/*"])}
        for name in sorted(name for name in names if (self._directory / name).is_file()):
            if not self._is_edited(name):
                self._contents[name] = None
            elif name.startswith("docs/"):
                self.messages.append(f"Kept {name}, which you edited.")
            else:
                self._contents[name] = None
                self.messages.append(
                    f"Cannot carry over {name}, which you edited or added: the project no longer has its own copy of "
                    f"that code. Moved it to {self._back_up(name)}. A file in plugins/ can add it to the library."
                )
        if any(name.startswith("halocline/") for name in self._contents):
            self.messages.append("Removed the project's copy of the library: stages now import the installed one.")

    def _merge_pipeline(self) -> None:
        new_text = (self._source / "dvc.yaml").read_text(encoding="utf-8")
        content = self._read("dvc.yaml") or b""
        base_hashes = [template.hash_blob(self._base_pipeline.encode()), *self._base_hashes.get("dvc.yaml", [])]
        if not content or template.hash_blob(content) in base_hashes:
            self._contents["dvc.yaml"] = new_text.encode()
        elif new_text != self._base_pipeline:
            self._choose_stage_names(new_text)
            user_text = self._rename_script_references(content).decode("utf-8-sig")
            text, messages = merge_pipeline(self._base_pipeline, user_text, new_text, self._stage_renames)
            self._contents["dvc.yaml"] = text.encode()
            self.messages += [*messages, f"Merged dvc.yaml. Your version is {self._back_up('dvc.yaml')}."]

    def _choose_stage_names(self, new_text: str) -> None:
        """Find a new name for each stage that the user added under a name that `new_text` uses."""
        base_stages, new_stages = (YAML(typ="safe").load(text)["stages"] for text in (self._base_pipeline, new_text))
        user_stages = read_yaml(self._directory / "dvc.yaml").get("stages") or {}
        for name, stage in user_stages.items():
            if name not in base_stages and new_stages.get(name, stage) != stage:
                new_name = name
                while new_name in user_stages:
                    new_name += RENAMED_SUFFIX
                self._stage_renames[name] = new_name
                self.messages.append(f"Renamed your stage {name} to {new_name}: this version uses that name.")

    def _merge_requirements(self) -> None:
        new_text = template.format_requirements()
        if new_text != self._base_requirements:
            template_lines = {*self._base_requirements.encode().splitlines(), *new_text.encode().splitlines()}
            lines = (self._read("requirements.txt") or b"").splitlines() if self._is_edited("requirements.txt") else []
            user_lines = [line + b"\n" for line in lines if line not in template_lines]
            self._contents["requirements.txt"] = b"".join([new_text.encode(), *user_lines])

    def _migrate_user_scripts(self, script_names: list[str]) -> None:
        paths = template.list_files(self._directory, ["*.py", "stages/**/*.py", "scripts/**/*.py"])
        names = [path.as_posix() for path in paths if path.as_posix() not in self._contents]
        names = [name for name in names if name not in script_names]
        for name in [*names, *(f"stages/{stem}.py" for stem in self._script_renames.values())]:
            original = self._contents.get(name) or self._read(name) or b""
            content = self._rename_script_references(original)
            for stage, new_stage in self._stage_renames.items():  # the first argument of `stage.run`
                pattern = rb"""(\brun\(\s*["'])%b(?=["'])""" % stage.encode()
                content = re.sub(pattern, rb"\g<1>" + new_stage.encode(), content)
            content, unresolved_names = migrate_imports(content) if self._is_vendored else (content, [])
            if content != original:
                self._contents[name] = content
                if name in names:
                    self.messages.append(f"Updated {name} for this version. Your version is {self._back_up(name)}.")
            if unresolved_names:
                self.messages.append(
                    f"Cannot carry over {name}'s import of {', '.join(unresolved_names)}, which this version has "
                    "renamed or removed. Edit that script."
                )

    def _write_files(self) -> None:
        if self._backup_names:
            backup_directory = self._directory / self._backup_directory
            template.copy_files(self._directory, map(glob.escape, self._backup_names), backup_directory)
            # DVC would take the copy of dvc.yaml for a second pipeline.
            write_atomic(self._directory / BACKUP_DIRECTORY / ".dvcignore", b"*\n")
        changes = {name: content for name, content in self._contents.items() if content != self._read(name)}
        for name, content in changes.items():
            path = self._directory / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomic(path, content)
        if self._is_vendored:
            for name in ("halocline", "docs"):
                if not template.list_files(self._directory, [f"{name}/**/*"]):
                    shutil.rmtree(self._directory / name, ignore_errors=True)
        if changes:
            self.messages.append(
                "The project uses the installed version. `git diff` shows the changes. The next `dvc repro` reruns "
                "the stages whose code changed and replaces models/detector.safetensors, so copy a model that you need."
            )
