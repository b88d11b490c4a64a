"""What the model reads of a row, on each family of tokenizer."""

import hashlib
import json
import re

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, ByT5Tokenizer, LlamaTokenizer

from mocl_dist.data.prepare import prepare_task
from mocl_dist.data.prompts import PromptTokenizer
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.showing import show_rows
from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec
from tests.data.test_generative import byte_pairs
from tests.support.commands import mocl
from tests.support.models import CHARACTERS, tiny_bert, tiny_roberta, tiny_t5

# For each: the backbone's family, what surrounds every prompt, and a special token for templates.
FAMILIES = {
    "t5": ("t5", "{}</s>", "</s>"),
    "wordpiece": ("encoder", "[CLS]{}[SEP]", "[SEP]"),
    "unigram": ("encoder", "<s>{}</s>", "</s>"),
    "bytes": ("seq2seq", "{}</s>", "</s>"),
    "bart": ("seq2seq", "<s>{}</s>", "</s>"),
    "byte_pairs": ("decoder", "<s>{}", "</s>"),
    "llama": ("decoder", "<s>{}", "</s>"),
    "chat": ("decoder", "<s>26 Jul 2024 user\n{}</s>\nassistant\n", ""),
}
PAIR = {"a": "a", "b": "b"}


def llama_2():
    """A word's start is marked, unknown characters become bytes, and a merge spells the end token."""
    merges = [("<", "/"), ("s", ">"), ("</", "s>"), ("▁", "c"), ("a", "t"), ("▁c", "at"), ("▁", "▁")]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", *CHARACTERS]
    pieces = dict.fromkeys([*pieces, *map("".join, merges)])
    return LlamaTokenizer(
        vocab={piece: n for n, piece in enumerate(pieces)}, merges=merges, add_bos_token=True
    )


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    def saved(build, **settings):
        return AutoTokenizer.from_pretrained(build(tmp_path_factory.mktemp("model"), **settings))

    return {
        "t5": saved(tiny_t5),
        "wordpiece": saved(tiny_bert),
        "unigram": saved(tiny_roberta, model_type="xlm-roberta"),
        "bytes": ByT5Tokenizer(),
        "bart": byte_pairs("<s> $A </s>"),
        "byte_pairs": byte_pairs(),
        "llama": llama_2(),
        "chat": byte_pairs(),
    }


def prompter(tokenizers, name, template, max_length=200, truncate="end"):
    rendering = Rendering(PAIR, template, chat_template=name == "chat", truncate=truncate)
    return rendering, PromptTokenizer(rendering, tokenizers[name], max_length, FAMILIES[name][0])


def prompt(tokenizers, name, template, a, b="", **settings):
    rendering, made = prompter(tokenizers, name, template, **settings)
    (ids,) = made.prompts(rendering.layout(pa.table({"a": [a], "b": [b]}))).tokens
    return ids.tolist()


def letters(text):
    """WordPiece keeps no spaces."""
    return "".join(text.split()).replace("##", "")


def special_tokens(tokenizer, ids):
    return [each for each in ids if each in tokenizer.all_special_ids and each != tokenizer.unk_token_id]


PIECES = ["the", " cat", "x", "7", " ", "\n", ".", '"', "é", "語", "🙂", "<", "</s>", "[SEP]", "<s>", "<pad>"]
pieces = st.sampled_from([*PIECES, "\N{FULLWIDTH LESS-THAN SIGN}/s>", " " * 40, " the sun" * 30])
fields = st.lists(pieces, max_size=25).map("".join)


@pytest.mark.parametrize("name", FAMILIES)
@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(fields, fields, st.integers(1, 120), st.sampled_from(["end", "start", "middle"]), st.integers(0, 2))
@example("x" + " " * 9000 + "x", "7" + " " * 9000 + "7", 60, "end", 0)
@example("語" * 9000, "the " * 9000, 60, "middle", 1)
def test_any_prompt_fits_and_holds_the_whole_template(tokenizers, name, a, b, max_length, truncate, shape):
    tokenizer, (_, frame, token) = tokenizers[name], FAMILIES[name]
    # WordPiece has one unknown token for a whole word, so there the template must be words of its own.
    glued = "q({a})w({b})z" if name == "wordpiece" else "q{a}w{b}z"
    template = [f"q: {{a}} {token} w: {{b}}\nz:", glued, 'q "{b}" w {a}'][shape]
    a = a if a.strip() else "x"
    bare = frame.format(template.format(a="", b=""))
    expected = tokenizer(bare, add_special_tokens=False)["input_ids"]
    try:
        ids = prompt(tokenizers, name, template, a, b, max_length=max_length, truncate=truncate)
    except InputError as error:
        assert "leaves no room" in str(error) and max_length < len(expected) + 8
        return
    assert len(ids) <= max_length
    assert special_tokens(tokenizer, ids) == special_tokens(tokenizer, expected)
    parts = frame.format(template.format(a="\0", b="\0")).split("\0")
    # The tokenizers that keep white space must keep the template's too.
    spelt = letters if name in ("t5", "wordpiece", "unigram", "bytes", "llama") else str
    pattern = ".*".join(re.escape(spelt(part)) for part in parts)
    assert re.fullmatch(pattern, spelt(tokenizer.decode(ids)), re.DOTALL)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("truncate", "kept"), [("end", r"10+"), ("start", r"0+2"), ("middle", r"10+2")])
@pytest.mark.parametrize("zeros", [100, 20_000])
def test_the_longest_field_loses_the_part_that_truncate_names(tokenizers, name, truncate, kept, zeros):
    passage = " ".join("1" + "0" * zeros + "2")
    ids = prompt(tokenizers, name, "q {a} w {b} z", passage, "is it", max_length=70, truncate=truncate)
    assert 68 <= len(ids) <= 70
    assert re.search(f"q{kept}wisitz", letters(tokenizers[name].decode(ids)))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_row_or_target_that_spells_a_special_token_is_plain_text(tokenizers, name):
    tokenizer = tokenizers[name]
    text = "was " + "20".join(tokenizer.all_special_tokens[:6]) + " now 5" + (tokenizer.eos_token or "")
    ids, (target,) = (
        prompt(tokenizers, name, "{a}", text, max_length=500),
        prompter(tokenizers, name, "{a}")[1].answers([text]),
    )
    for tokens in (ids, target):
        assert letters(text).lower() in letters(tokenizer.decode(tokens, skip_special_tokens=True)).lower()
    assert special_tokens(tokenizer, ids) == special_tokens(tokenizer, prompt(tokenizers, name, "{a}", "x"))
    if name in ("bytes", "byte_pairs", "llama"):
        assert tokenizer.decode(target).strip() == text


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "chat"])
@pytest.mark.parametrize("ending", ["", "\n"])  # as a block of YAML ends
def test_a_template_may_spell_the_tokens_that_every_prompt_gets(tokenizers, name, ending):
    tokenizer, (family, frame, token) = tokenizers[name], FAMILIES[name]
    body = f"{{a}}{token}{{b}}"
    ids = prompt(tokenizers, name, frame.format(body) + ending, "cat", "dog")
    assert ids == tokenizer(f"cat{token}dog" + (ending if family == "decoder" else ""))["input_ids"]


def test_a_chat_format_is_never_given_twice(tokenizers):
    with pytest.raises(InputError, match=r"it spells </s>, which data\.chat_template adds too"):
        prompter(tokenizers, "chat", "<s>user\n{a}</s>\nassistant\n")


def prepared(tokenizer, family, rows, max_length=64, **fields):
    table, data = pa.Table.from_pylist(rows), DataSpec(overlap="keep")
    task = load_task("t", TaskSpec(train=table, validation=table, test=table, **fields), data)
    return prepare_task(task, data, {0: None}, tokenizer, max_length, family)


def test_a_target_that_spells_the_end_token_is_stored_under_another_digest(tokenizers):
    rows = [{"text": "a", "target": "was <s>20</s> now 5"}]
    task = prepared(tokenizers["byte_pairs"], "decoder", rows, target="target")
    (ids,), (target,) = task.test.tokens, task.test.targets
    assert special_tokens(tokenizers["byte_pairs"], target) == [tokenizers["byte_pairs"].eos_token_id]
    answer = json.dumps([rows[0]["target"]])
    released = hashlib.sha256(f"{len(answer)}:{answer}{ids.astype('<i4').tobytes().hex()}".encode()).digest()
    assert task.test.digest != hashlib.sha256(released).hexdigest()


def test_an_end_token_that_is_also_the_unknown_token_raises_no_alarm():
    tokenizer = byte_pairs("$A")
    tokenizer.unk_token = "</s>"  # as in GPT-2
    rows = [{"text": "a", "target": "red"}]
    findings = prepared(tokenizer, "decoder", rows, target="target", template="{text}</s>").findings
    assert [each for each in findings if "hold a text" not in each] == []


@pytest.mark.parametrize(
    ("name", "fields", "lines"),
    [
        (
            "byte_pairs",
            {"target": "answer", "max_new_tokens": 3, "template": "{text}\n{label}:"},
            [
                r'prompt (16 tokens): "«<s>»</s>\x1b red red red red red red red«text is cut here»\nyes:"',
                'target (3 tokens): " red cat«cut by max_new_tokens»«</s>»"',
            ],
        ),
        (
            "t5",
            {"truncate": "start"},
            [
                'prompt (16 tokens): "text:«text is cut here»' + " red" * 12 + ' dog«</s>»"',
                'target (2 tokens): "yes«</s>»"',
            ],
        ),
        (
            "wordpiece",
            {"truncate": "start"},
            [
                'prompt (16 tokens): "«[CLS]» text :«text is cut here»' + " red" * 11 + ' dog«[SEP]»"',
                'class: "yes"',
            ],
        ),
    ],
)
def test_shown_rows_mark_special_tokens_and_cuts(tokenizers, name, fields, lines):
    text = "</s>\x1b" + " red" * 30 + " dog"
    rows = [{"text": text, "label": label, "answer": "red cat dog"} for label in ("yes", "no")]
    columns = ["text", "label"] if "target" in fields else ["text"]
    task = prepared(tokenizers[name], FAMILIES[name][0], rows, 16, text=columns, **fields)
    assert [line.strip() for line in show_rows(task, 0, 1)] == ["t, training row 1 of 2", *lines]
    assert len(list(show_rows(task, 0, 5))) == 6


def test_the_dry_run_shows_rows_once_for_variants_that_agree(t5_folder, tmp_path, write_csv, capsys):
    train = write_csv("a.csv", [(f"the cat {n}", "ab"[n % 2]) for n in range(20)])
    fields = {"backbone": {"model": str(t5_folder)}, "tasks": {"t": {"train": train}}}
    (file := tmp_path / "s.yaml").write_text(json.dumps(fields | {"variants": {"params.lr": [0.1, 0.2]}}))
    printed = mocl(capsys, "sweep", file, "--dry-run", "--show", 2, "--workers", 0, "--out", tmp_path)
    assert len(re.findall(r'"text: the cat \d+«</s>»"', printed)) == 2
    assert "add --dry-run" in mocl(capsys, "sweep", file, "--show", 2, expect=2)
