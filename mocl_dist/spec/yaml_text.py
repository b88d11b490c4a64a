"""Converts YAML text to plain values, and back.

Scalars stay text, and the schema gives each its type. So `1e-3` is a number where a number is wanted, and a
label `01` or a task `no` keeps its spelling.
"""

import re
from typing import Any

import yaml

from mocl_dist.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000  # with every alias expanded
NULL_TAG, MERGE_TAG = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
# These hold braces, colons, backslashes and #, all of which mean something to YAML.
_FREE_TEXT = "template|answer_pattern"
_TIGHT_COMMENT = re.compile(r"[ \t]*#[^\s\0]")
_QUOTING = (
    r"write the {} in single quotes, or in double quotes if \n should be a line break; "
    r"inside double quotes, write \" for a quote and \\ for a backslash"
)


class _Composer(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_Composer.add_implicit_resolver(NULL_TAG, re.compile(r"^(?:~|null|)$"), ["~", "n", ""])
_Composer.add_implicit_resolver(MERGE_TAG, re.compile(r"^<<$"), ["<"])


class _Builder:
    values = 0

    def build(self, node: yaml.Node, depth: int = 1) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise yaml.YAMLError(f"its aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == NULL_TAG else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value_node in node.value:
            line, value = key.start_mark.line + 1, self.build(value_node, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.YAMLError(f"line {line}: a key must be text; quote a value that starts with {{")
            if re.fullmatch(_FREE_TEXT, key.value) and _runs_into_comment(value_node):
                advice = _QUOTING.format(key.value)
                raise yaml.YAMLError(f"line {line}: YAML drops all from the # on as a comment; {advice}")
            sources = value if isinstance(value, list) else [value]
            if key.tag == MERGE_TAG and all(isinstance(each, dict) for each in sources):
                for source in reversed(sources):  # in YAML, the earlier of several wins
                    merged |= source
            elif key.value in own:
                raise yaml.YAMLError(f'line {line}: "{key.value}" is given twice')
            else:
                own[key.value] = value
        return merged | own


def _runs_into_comment(node: yaml.Node) -> bool:
    """Whether an unquoted value, such as `#### (.+)`, was cut off as a comment.

    An intended comment has a space after its #.
    """
    if not isinstance(node, yaml.ScalarNode) or node.style:
        return False
    return bool(_TIGHT_COMMENT.match(node.end_mark.buffer or "", node.end_mark.pointer))


def parse(text: str, source: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{source}: longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        node = yaml.compose(text, Loader=_Composer)
        return None if node is None else _Builder().build(node)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        advice = _unseen_space(text) or _misquoted(text, error)
        raise InputError(f"{source}: {line}not valid YAML: {error.problem}{advice}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{source}: {error}") from None


def parse_value(text: str, key: str, source: str) -> Any:
    """The value of an override. A template that the shell has left without quotes is taken as it is."""
    field = re.fullmatch(rf"(?:tasks\..+\.)?({_FREE_TEXT})", key)  # the keys of `learn` have no task prefix
    if not field or text == "null":
        return parse(text, source)
    if text[0] not in "\"'":
        return text
    try:
        return parse(text, source)
    except InputError as error:
        raise InputError(f"{error}; {_QUOTING.format(field[1])}") from None


def _misquoted(text: str, error: yaml.MarkedYAMLError) -> str:
    lines = text.splitlines()
    for mark in filter(None, [error.problem_mark, error.context_mark]):
        if mark.line < len(lines) and (key := re.search(rf"\b({_FREE_TEXT}):", lines[mark.line])):
            return f"; {_QUOTING.format(key[1])}"
    return ""


def _unseen_space(text: str) -> str:
    """Points out a no-break space, as in text from a web page, which makes YAML fail on a later line."""
    before, space, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return f"; line {line} has a no-break space, which YAML does not take for a space" if space else ""


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break as it is.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def dump(value: Any) -> str:
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
