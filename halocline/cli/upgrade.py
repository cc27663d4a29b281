"""`halocline upgrade`."""

from pathlib import Path


def upgrade() -> None:
    """Upgrade the project's stages and params.yaml to the installed version, keeping your edits."""
    from halocline.project.upgrade import upgrade_project

    print("\n".join(upgrade_project(Path())) or "The project is up to date.")
