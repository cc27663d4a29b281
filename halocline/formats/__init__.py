"""Annotation formats, one module each. `base` defines the interface that `@register_format` expects."""
