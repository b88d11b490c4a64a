"""The `params` that `sweep.json` and exports hold."""

from typing import Any

_RECIPE = {"keep", "schedule", "warmup", "weight_decay", "clip_norm"}


def upgraded_params(params: dict[str, Any]) -> dict[str, Any]:
    """Before the trainer had these parameters, one of their names was a plugin's, with its own meaning."""
    return params if params.keys() >= _RECIPE else _renamed(params)


def _renamed(settings: dict[str, Any]) -> dict[str, Any]:
    """A mapping is a task's or a method's settings, so its own name stays."""
    renamed = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            renamed[name] = _renamed(value)
        else:
            renamed[f"{name}_of_plugin" if name in _RECIPE else name] = value
    return renamed
