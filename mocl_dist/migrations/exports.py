"""An export's `model.json`. Its tensors are converted as a stage's are."""

import re
from collections.abc import Mapping
from typing import Any

from mocl_dist.migrations.parameters import upgraded_params

CUTS_THE_TEXT, CUTS_FIELDS = 1, 2  # the values of `Rendering.rule` for what format 1 was trained with


def upgraded_export(fields: dict[str, Any]) -> dict[str, Any]:
    """Converts format 1, which did not record truncation, and at first kept `scoring` only in each task."""
    if fields["format"] > 1:
        return fields
    family = fields["backbone"]["family"]
    tasks = [task | {"rendering": upgraded_rendering(task["rendering"], family)} for task in fields["tasks"]]
    configs = (task["recipe"] for task in tasks)
    of_labels = (config["scoring"] for config in configs if not config["task"].get("max_new_tokens"))
    scoring = fields.get("scoring") or next(of_labels, "rank")
    return fields | {
        "format": 2,
        "tasks": tasks,
        "scoring": scoring,
        "params": upgraded_params(fields["params"]),
    }


def upgraded_rendering(stored: Mapping[str, Any], family: str) -> dict[str, Any]:
    """Converts format 1's `Rendering` fields. There, any brace not around a name was a literal one."""
    template = stored["template"] and re.sub(
        r"(\{[^{}]*\})|([{}])", lambda found: found[1] or found[2] + found[2], stored["template"]
    )
    cuts_fields = stored.get("generative") or family not in ("t5", "encoder")
    return {
        "fields": dict(stored["fields"]),
        "template": template,
        "field_names": stored["field_names"],
        "chat_template": stored.get("chat_template", False),
        "rule": CUTS_FIELDS if cuts_fields else CUTS_THE_TEXT,
    }
