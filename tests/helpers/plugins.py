"""Plug-in sources for tests."""

# It registers a plain class, so it can be imported without torch.
HAZE = """
from halocline.config.fields import Section
from halocline.registry import register_component


@register_component("haze", order=50)
class Haze:
    class Options(Section):
        strength: float = 0.1
"""


def write_plugin(project_directory, name, source):
    (project_directory / "plugins").mkdir(exist_ok=True)
    (project_directory / f"plugins/{name}.py").write_text(source)
