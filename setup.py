"""Pack what `halocline init` copies from outside the package, so that the repository needs no second copy of it."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

template = runpy.run_path("halocline/project/template.py")


class BuildWithTemplate(build_py):
    def run(self):
        if not self.editable_mode:
            shutil.rmtree(Path(self.build_lib, "halocline"), ignore_errors=True)  # stale files of an earlier build
            template["copy_files"](
                Path(), template["PACKED_FILES"], Path(self.build_lib, "halocline", template["PACKED"])
            )
        super().run()

    def get_source_files(self):
        return [*super().get_source_files(), *map(str, template["list_files"](Path(), template["PACKED_FILES"]))]


setup(cmdclass={"build_py": BuildWithTemplate})
