"""A task's `template`: fixed text around the names of fields, with braces as in Python's format strings."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

from mocl_dist.errors import InputError, nearest

# We avoid `str.format`, which follows attributes, because templates also come from other people's exports.
_BRACES = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")
_DOUBLING = "for a brace that the model should read, double it: {{ or }}"


@dataclass(frozen=True)
class Template:
    texts: tuple[str, ...]  # what comes before each field, and then what follows the last
    names: tuple[str, ...]

    @classmethod
    def parse(cls, template: str, fields: Collection[str]) -> Self:
        first, *rest = _BRACES.split(template)
        texts, names = [first], []
        for braces, text in zip(rest[::2], rest[1::2], strict=True):
            name = braces[1:-1]
            if braces in ("{{", "}}"):
                texts[-1] += braces[0] + text
            elif braces in ("{", "}"):
                raise InputError(f"template: it has a single {braces} that encloses no name; {_DOUBLING}")
            elif name not in fields:
                raise InputError(
                    f"template: {braces} is not a name in `text` ({nearest(name, fields)}); {_DOUBLING}"
                )
            else:
                names.append(name)
                texts.append(text)
        if not names:
            advice = next(_doubled_names(template, fields), f"add {{{next(iter(fields))}}}")
            raise InputError(f"template: it shows no text; {advice}")
        return cls(tuple(texts), tuple(names))


def likely_slips(template: str, fields: Collection[str]) -> Iterator[str]:
    """Warns about likely mistakes in a template that is valid."""
    yield from (f"template: {advice}" for advice in _doubled_names(template, fields))
    if r"\n" in template and "\n" not in template:
        yield (
            r"template: the model reads \n as a backslash and an n; "
            "for a line break, put the template in double quotes"
        )


def _doubled_names(template: str, fields: Collection[str]) -> Iterator[str]:
    """Yields advice for each field that is written in doubled braces, as in Jinja."""
    for found in re.finditer(r"(?<!\{)\{\{\s*([^{}]*?)\s*\}\}", template):
        if found[1] in fields:
            yield f"doubled braces are literal ones, so write {{{found[1]}}} for the field, not {found[0]}"
