import json
import re
from dataclasses import asdict

import pyarrow as pa
import pytest

from mocl_dist.data.rendering import Rendering, inputs_reveal_task
from mocl_dist.data.templates import likely_slips
from mocl_dist.errors import InputError
from mocl_dist.spec import load_sweep
from mocl_dist.spec.overrides import parse_override

FIELDS = {"title": "head", "content": "body"}
TABLE = pa.table({" Head ": ["A", None, " "], "BODY": [" b\r\nc", "{title}", ""]})


@pytest.mark.parametrize(
    ("rendering", "texts"),
    [
        (Rendering(FIELDS), ["title: A content: b\nc", "content: {title}", ""]),
        (Rendering(FIELDS, field_names=False), ["A b\nc", "{title}", ""]),
        (Rendering(FIELDS, "{content} / {title}?"), ["b\nc / A?", "{title} / ?", ""]),
        (Rendering(FIELDS, '{{"a": {{"b": {title}}}}}'), ['{"a": {"b": A}}', "", ""]),
    ],
)
def test_a_row_is_rendered_from_its_filled_fields(rendering, texts):
    restored = Rendering(**json.loads(json.dumps(asdict(rendering))))
    assert restored.render(TABLE).to_pylist() == texts
    values = {"title": ["A", "", ""], "content": ["b\nc", "{title}", ""]}
    for number, row in enumerate(rendering.layout(TABLE).to_pylist()):
        shown = [
            row["text"][start:end] for start, end in zip(row["spans"][::2], row["spans"][1::2], strict=True)
        ]
        assert shown == [values[name][number] for name in rendering.shown]


@pytest.mark.parametrize("template", ["{title.__class__}", "{title:>9}", "{title[0]}", "{}", "no field"])
def test_a_template_takes_only_plain_names(template):
    with pytest.raises(InputError, match="template"):
        Rendering(FIELDS, template)


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ('{title} Reply like {"room": "hall"}:', "double it: {{ or }}"),
        ('{"title": {title}}', "double it: {{ or }}"),
        ("{title} }", "double it: {{ or }}"),
        ("{titel}", 'did you mean "title"?'),
        ("Is {{ title }} good?", "doubled braces are literal ones, so write {title} for the field"),
    ],
)
def test_a_template_that_cannot_be_read_gets_advice_that_fits(template, advice):
    with pytest.raises(InputError, match=re.escape(advice)):
        Rendering(FIELDS, template)


def test_a_template_that_can_be_read_but_may_be_a_slip_is_reported():
    (doubled,), (escaped,) = (
        likely_slips(each, FIELDS) for each in ("{{title}} {content}", r"{title}\nTopic:")
    )
    assert "write {title} for the field" in doubled and "put the template in double quotes" in escaped
    assert not [*likely_slips('{{{title}}} {{"a": 1}}\n', FIELDS)]


def load_template(folder, line, *overrides):
    (file := folder / "sweep.yaml").write_text(f"tasks:\n  t:\n    train: a.csv\n    {line}\nseeds: [0]\n")
    return load_sweep(file, overrides).tasks["t"].template


@pytest.mark.parametrize(
    "template",
    [
        *("{text}", "{text} Answer:", "Question: {text}", "[INST] {text} [/INST]", "{{text}}"),
        *("### Instruction {text}", "Say {text} ### Response", r'"\d {text}"', '"say "{text}" now"'),
        *("'it's {text}'", '"{text}'),
    ],
)
def test_a_template_that_yaml_misreads_gets_advice_on_quotes(tmp_path, template):
    with pytest.raises(InputError, match=r"quot(e|ation mark)"):
        load_template(tmp_path, f"template: {template}")


@pytest.mark.parametrize("pattern", ["#### (.+)", r'"is (\d+)"'])
def test_a_pattern_that_yaml_misreads_gets_advice_on_quotes(tmp_path, pattern):
    with pytest.raises(InputError, match="write the answer_pattern in single quotes"):
        load_template(tmp_path, f"answer_pattern: {pattern}")
    assert parse_override("answer_pattern=#### (.+)", {}) == {"answer_pattern": "#### (.+)"}


def test_a_template_may_have_a_comment_and_needs_no_quotes_on_the_command_line(tmp_path):
    assert load_template(tmp_path, "template: Say {text}  # short") == "Say {text}"
    for given, read in [
        ("{text} Answer: #1", "{text} Answer: #1"),
        (r'"{text}\n"', "{text}\n"),
        ("null", None),
    ]:
        assert load_template(tmp_path, "template: x", f"tasks.t.template={given}") == read


def test_numbers_are_rendered_and_nested_values_are_refused():
    rendering = Rendering({"x": "x"}, field_names=False)
    assert rendering.render(pa.table({"x": [1.0, float("nan")]})).to_pylist() == ["1", ""]
    assert rendering.render(pa.table({"x": [["a"], [], None]})).to_pylist() == ["a", "", ""]
    with pytest.raises(InputError, match='column "x" holds lists'):
        rendering.render(pa.table({"x": [["a", "b"]]}))
    with pytest.raises(InputError, match='column "x" holds nested values'):
        rendering.render(pa.table({"x": [{"a": "b"}]}))


def test_only_what_the_model_reads_can_reveal_the_task():
    assert not inputs_reveal_task([Rendering({"text": "a"}), Rendering({"text": "b"})])
    assert not inputs_reveal_task([Rendering(FIELDS, None, False), Rendering({"a": "a"}, None, False)])
    assert inputs_reveal_task([Rendering(FIELDS), Rendering({"title": "head"})])
    assert inputs_reveal_task([Rendering(FIELDS, "{title}?"), Rendering(FIELDS, "{title}!")])
