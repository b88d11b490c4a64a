"""Converts labels, as a file writes them, to class names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from mocl_dist.data.columns import parse_nested
from mocl_dist.errors import InputError

_WHOLE_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")


def plain_label(label: str) -> str:
    """Removes invisible differences from a label: outer spaces, and how its accents are encoded."""
    return unicodedata.normalize("NFC", label.strip())


def single_label(spelling: str) -> str:
    """Reads a cell as one label. A list of one gives its item, and an empty list gives no label."""
    items = parse_nested(spelling.strip())
    if items is None:
        return plain_label(spelling)
    if isinstance(items, dict) or any(isinstance(item, list | dict) for item in items):
        raise InputError(f"the label is nested, {spelling:.60}; give `label` a column of plain values")
    if len(items) > 1:
        raise InputError(
            f"it has several labels, {spelling:.60}, and a task takes one a row; "
            "keep one, or make a task for each label"
        )
    return plain_label(items[0] if items else "")


class LabelNames:
    """The spellings of one task's labels. The training source is read first, so its spellings win."""

    def __init__(self, renames: Mapping[str, str] | None) -> None:
        self.renames = renames and {plain_label(value): name for value, name in renames.items()}
        self._spellings: dict[str, str] = {}
        self.learn(self.renames or ())

    def learn(self, labels: Iterable[str]) -> None:
        for label in sorted(labels, key=len):
            self._spellings.setdefault(_as_number(label), label)

    def knows(self, label: str) -> bool:
        return _as_number(label) in self._spellings

    def read(self, spelling: str) -> str:
        """Reads a cell as a label. A value that the task's `labels` lists is never parsed as a list."""
        return label if (label := plain_label(spelling)) in (self.renames or ()) else single_label(spelling)

    def merge(self, label: str) -> str:
        """The class's usual spelling. `1` and `1.0` are one class: pandas writes `1.0` if a cell is empty."""
        return label if label in (self.renames or ()) else self._spellings[_as_number(label)]


def _as_number(label: str) -> str:
    return match[1] if (match := _WHOLE_DECIMAL.fullmatch(label)) else label
