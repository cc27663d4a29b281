import pytest

from tests.helpers.shell_pipeline import create_shell_project


@pytest.fixture
def shell_project(tmp_path, monkeypatch):
    """A shell pipeline, which is also the working directory."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    project = create_shell_project(tmp_path / "my dives")
    monkeypatch.chdir(project.directory)
    return project
