"""`pip install ./inference-only` installs Halocline with only the dependencies of predict, count, review and load.

An extra can only add dependencies, so this is a second build of the same distribution. `pip install .` replaces it.
"""

import re
import shutil
import tomllib
from pathlib import Path

from setuptools import find_packages, setup

# Their version bounds are in requirements.txt.
DEPENDENCIES = {
    *("arro3-core", "arro3-io", "av", "filelock", "flask", "lap", "numpy", "onnxruntime", "pandas", "pi-heif"),
    *("pillow", "platformdirs", "pydantic", "rich", "ruamel.yaml", "safetensors", "tifffile", "typer", "waitress"),
}

project = tomllib.loads(Path("../pyproject.toml").read_text(encoding="utf-8"))["project"]
requirements = Path("../requirements.txt").read_text(encoding="utf-8").splitlines()
shutil.rmtree("build", ignore_errors=True)  # stale files of an earlier build
setup(
    name=project["name"],
    version=project["version"],
    description=project["description"],
    license_expression=project["license"],
    python_requires=project["requires-python"],
    install_requires=[line for line in requirements if re.split(r"[<>=\[]", line)[0] in DEPENDENCIES],
    packages=find_packages("..", include=["halocline*"]),
    package_dir={"halocline": "../halocline"},
    package_data={"halocline.review": ["static/*"]},
    entry_points={"console_scripts": [f"{name} = {target}" for name, target in project["scripts"].items()]},
)
