"""Writes the table of parameters in `sweep-file.md` from their declarations: `python docs/reference.py`."""

import json
import re
from pathlib import Path
from typing import Any

from mocl_dist.registry import BUILT_IN, Parameters, Range, Registry
from mocl_dist.registry.parameters import default_space
from mocl_dist.spec import Params

PAGE = Path(__file__).with_name("sweep-file.md")
HEADER = "| Field | Read by | Default | Searched by default | Meaning |\n|---|---|---|---|---|\n"


def parameter_table() -> str:
    owners: dict[str, type[Parameters]] = {"the trainer": Params}
    for role in ("module", "method"):
        owners |= {f"`{name}`": Registry().find(role, name).Params for name in BUILT_IN[role]}
    return HEADER + "".join(
        f"| `{name}` | {owner} | {_shown(field.default)} | {_shown(default_space(declared).get(name))} "
        f"| {field.description} |\n"
        for owner, declared in owners.items()
        for name, field in declared.model_fields.items()
    )


def current_page() -> str:
    table = re.escape(HEADER) + r"(\|.*\n)*"
    return re.sub(table, lambda _: parameter_table(), PAGE.read_text("utf-8"))


def _shown(value: Any) -> str:
    if isinstance(value, Range):
        scale = ", on a log scale" if value.log else ""
        return f"{value.low:g} to {value.high:g}{scale}"
    return "" if value is None else "`" + json.dumps(value).replace('"', "") + "`"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
