"""Writes the reference pages from the code: `python docs/reference.py`.

A page marks each part that comes from the code with `<!-- generated: NAME -->` and `<!-- end -->`.
The prose around those parts is edited in the page itself.
"""

import ast
import inspect
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from types import ModuleType
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.models import OptionInfo

import mocl_dist
from mocl_dist import plugin
from mocl_dist.cli import COMMANDS
from mocl_dist.registry import BUILT_IN, Parameters, Range, Registry
from mocl_dist.registry.parameters import default_space
from mocl_dist.spec import Params, SweepSpec
from mocl_dist.spec.data import TaskSizes

PAGES = [Path(__file__).with_name(name) for name in ("sweep-file.md", "api.md", "commands.md")]
GENERATED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
SIGNATURE_WIDTH = 80
# Members of public classes that only the package itself uses.
INTERNAL = {
    *("Component.role", "Component.shares_first_stage", "Examples.rows", "Method.traits"),
    *("Task.predictor", "Task.old"),
    *("TaskWeights.to_bytes", "TaskWeights.from_bytes", "TaskWeights.from_tensors"),
}


class UndescribedError(Exception):
    """Something that the reference lists has no description in the code."""


def current_text(page: Path) -> str:
    return GENERATED.sub(lambda part: f"{part[1]}\n{_part(part[2])}\n\n{part[3]}", page.read_text("utf-8"))


def _part(name: str) -> str:
    match name:
        case "parameters":
            return parameter_table()
        case "commands":
            return "\n\n".join(command_entry(*each) for each in COMMANDS.items())
        case "mocl_dist":
            return api_entries(mocl_dist)
        case "mocl_dist.plugin":
            return api_entries(plugin)
    return field_table({each.__name__: each for each in sections(SweepSpec)}[name])


def _described(description: str | None, name: str) -> str:
    if not description:
        raise UndescribedError(f"{name} has no description")
    return description


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


# The sweep file


def sections(annotation: Any) -> Iterator[type[BaseModel]]:
    """Every model that a sweep file's fields reach."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation is not TaskSizes:  # its fields are those of `data`
            yield annotation
        for field in annotation.model_fields.values():
            yield from sections(field.annotation)
    for argument in get_args(annotation):
        yield from sections(argument)
    if annotation is SweepSpec:
        yield Range  # no field leads to it, since the keys of `search.space` are free


def field_table(section: type[BaseModel]) -> str:
    in_parameter_table = Params.model_fields if issubclass(section, Params) else {}
    rows = [
        [f"`{name}`", _default(field), _described(field.description, f"{section.__name__}.{name}")]
        for name, field in section.model_fields.items()
        if name not in in_parameter_table
    ]
    if not any(default for _, default, _ in rows):
        return _table(["Field", "Meaning"], [[name, meaning] for name, _, meaning in rows])
    return _table(["Field", "Default", "Meaning"], rows)


def parameter_table() -> str:
    owners: dict[str, type[Parameters]] = {"the trainer": Params}
    for role in ("module", "method"):
        owners |= {f"`{name}`": Registry().find(role, name).Params for name in BUILT_IN[role]}
    rows = [
        [
            f"`{name}`",
            owner,
            _default(field),
            _shown(default_space(declared).get(name)),
            _described(field.description, f"{name} of {owner}"),
        ]
        for owner, declared in owners.items()
        for name, field in declared.model_fields.items()
    ]
    return _table(["Field", "Read by", "Default", "Searched by default", "Meaning"], rows)


def _default(field: FieldInfo) -> str:
    if field.is_required() or isinstance(field.default, BaseModel):
        return ""
    return _shown(field.default)


def _shown(value: Any) -> str:
    if isinstance(value, Range):
        scale = ", on a log scale" if value.log else ""
        return f"{value.low:g} to {value.high:g}{scale}"
    return "" if value in (None, "", [], {}) else "`" + json.dumps(value).replace('"', "") + "`"


# The commands


def command_entry(name: str, command: Callable[..., None]) -> str:
    usage, bullets, has_options = [f"mocl-dist {name}"], [], False
    for each in inspect.signature(command).parameters.values():
        kind, declared = get_args(each.annotation)
        is_option = isinstance(declared, OptionInfo)
        value = declared.metavar or each.name.upper()
        flag = f"--{each.name.replace('_', '-')}"
        spelling = (flag if kind is bool else f"{flag} {value}") if is_option else value
        is_required = each.default is each.empty
        if is_required or not is_option:
            usage.append(spelling)
        else:
            has_options = True
        default = f" Default: `{each.default}`." if each.default and not is_required else ""
        bullets.append(f"- `{spelling}`: {_described(declared.help, f'{name} {spelling}')}{default}")
    if has_options:
        usage.append("[OPTIONS]")
    summary = _described(inspect.getdoc(command), name)
    blocks = [f"## {name}", f"```text\n{' '.join(usage)}\n```", summary, "\n".join(bullets)]
    return "\n\n".join(filter(None, blocks))


# The Python API


def api_entries(module: ModuleType) -> str:
    entries = []
    for name in module.__all__:
        value = getattr(module, name)
        entries += [f"### {name}", *(class_entry(value) if inspect.isclass(value) else function_entry(value))]
    return "\n\n".join(entries)


def class_entry(cls: type) -> Iterator[str]:
    public_bases = [each for each in cls.__bases__ if _is_public(each) or each is Exception]
    bases = f"({', '.join(each.__name__ for each in public_bases)})" if public_bases else ""
    yield f"```python\nclass {cls.__name__}{bases}\n```"
    yield _docstring(cls)[0]
    # A base that is not public has no entry of its own, so its attributes are listed here.
    inherited = {each for base in public_bases for each in base.__mro__}
    owners = [each for each in cls.__mro__ if each not in inherited and _is_ours(each)]
    attributes = {name: text for each in reversed(owners) for name, text in _attributes(each).items()}
    methods = []
    for name, member in vars(cls).items():
        is_override = any(hasattr(base, name) for base in cls.__bases__)
        if _is_hidden(cls, name) or is_override:
            continue
        if isinstance(member, property | cached_property):
            attributes[name] = " ".join(_described(member.__doc__, f"{cls.__name__}.{name}").split())
        elif inspect.isroutine(member):
            methods.append(name)
    if attributes:
        yield from _listing("Attributes", attributes)
    for name in methods:
        yield f"#### {cls.__name__}.{name}"
        yield from function_entry(getattr(cls, name))


def function_entry(function: Callable[..., Any]) -> Iterator[str]:
    node = ast.parse(dedent(inspect.getsource(function))).body[0]
    assert isinstance(node, ast.FunctionDef)
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    yield f"```python\n{_signature(node)}\n```"
    prose, parts = _docstring(function)
    yield prose
    if getattr(function, "__isabstractmethod__", False):
        yield "A subclass must define this method."
    if "Args" in parts:
        arguments = _items(parts["Args"])
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            _described(
                arguments.get(name) or arguments.get(f"**{name}"), f"{name} of {function.__qualname__}"
            )
        yield from _listing("Arguments", arguments)
    if "Returns" in parts:
        yield f"**Returns:** {' '.join(parts['Returns'].split())}"
    if "Raises" in parts:
        yield from _listing("Raises", _items(parts["Raises"]))


def _attributes(cls: type) -> dict[str, str]:
    """The descriptions of the attributes that a class declares, with the defaults of its class attributes."""
    if issubclass(cls, BaseModel):
        return {
            name: _described(field.description, f"{cls.__name__}.{name}")
            for name, field in cls.model_fields.items()
        }
    attributes = _items(_docstring(cls)[1].get("Attributes", ""))
    for name in inspect.get_annotations(cls):
        is_override = any(hasattr(base, name) for base in cls.__bases__)
        if _is_hidden(cls, name) or is_override:
            continue
        description = _described(attributes.get(name), f"{cls.__name__}.{name}")
        default = vars(cls).get(name)
        if isinstance(default, int | str | tuple) and default != ():
            attributes[name] = f"{description} Default: `{default!r}`."
    return attributes


def _signature(node: ast.FunctionDef) -> str:
    """As it is written in the source, with a line for each argument if it is long."""
    arguments = ast.unparse(node.args).replace("=", " = ")
    returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    line = f"{node.name}({arguments}){returns}"
    if len(line) <= SIGNATURE_WIDTH:
        return line
    lines = "".join(f"    {each},\n" for each in re.split(r", (?=\*|\w+:)", arguments))
    return f"{node.name}(\n{lines}){returns}"


def _docstring(value: Any) -> tuple[str, dict[str, str]]:
    """The prose of a Google-style docstring, and the text of each section by its title."""
    text = inspect.cleandoc(_described(value.__doc__, value.__qualname__))
    if text.startswith(f"{value.__name__}("):  # a dataclass without a docstring is given its signature
        raise UndescribedError(f"{value.__qualname__} has no description")
    prose, *rest = re.split(r"^(Args|Attributes|Returns|Raises):\n", text, flags=re.MULTILINE)
    return prose.strip(), {title: dedent(body) for title, body in zip(rest[::2], rest[1::2], strict=True)}


def _items(section: str) -> dict[str, str]:
    """Each `name: text` of a section. An indented line continues the one before it."""
    return dict(re.findall(r"^(\S+): (.*)", re.sub(r"\n +", " ", section), re.MULTILINE))


def _listing(title: str, items: dict[str, str]) -> Iterator[str]:
    yield f"**{title}:**"
    yield "\n".join(f"- `{name}`: {text}" for name, text in items.items())


def _is_public(cls: type) -> bool:
    return _is_ours(cls) and cls.__name__ in (*mocl_dist.__all__, *plugin.__all__)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("mocl_dist.")


def _is_hidden(cls: type, name: str) -> bool:
    return name.startswith("_") or f"{cls.__name__}.{name}" in INTERNAL


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current_text(page), "utf-8")
