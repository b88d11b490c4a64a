import hashlib
import json
import pickle
import string
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from mocl_dist.data import splits
from mocl_dist.data.prepare import prepare_task
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.inference.earlier_prompts import tokenize_as_trained
from mocl_dist.spec import DataSpec, TaskSpec
from tests.support.models import tiny_bert, tiny_t5

ROWS = [(" ".join(f"{n:03}"), "ab"[n % 2]) for n in range(200)]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return AutoTokenizer.from_pretrained(tiny_t5(tmp_path_factory.mktemp("t5")))


@pytest.fixture
def prepare(write_csv, tokenizer):
    def run(rows=ROWS, *, name="topic", seeds=None, max_length=32, task=None, **sizes):
        data = DataSpec(field_names=False, **sizes)
        loaded = load_task(name, TaskSpec(**{"train": write_csv("a.csv", rows)} | (task or {})), data)
        return prepare_task(loaded, data, seeds or {0: None}, tokenizer, max_length, "t5")

    return run


def ids(tokens):
    return list(map(tuple, tokens))


def per_class(rows):
    return dict(Counter(rows.label_names()))


def test_splits_are_disjoint_and_keep_each_text_with_its_label(prepare, tokenizer):
    task = prepare()
    label_of = {tuple(tokenizer(text)["input_ids"]): label for text, label in ROWS}
    splits = task.train[0], task.validation[0], task.test
    assert [len(rows) for rows in splits] == [140, 20, 40]
    assert len({row for rows in splits for row in ids(rows.tokens)}) == 200
    for rows in splits:
        assert [label_of[row] for row in ids(rows.tokens)] == list(rows.label_names())
    assert [ROWS[row][1] for row in task.test_source_rows] == list(task.test.label_names())
    assert (task.labelled_rows, task.findings) == (160, [])


def test_draws_depend_on_the_seed_and_the_name_alone(prepare, tmp_path):
    def digest(**options):
        return prepare(train_per_class=4, **options).train[0].digest

    path = tmp_path / "a.jsonl"
    path.write_text("".join(json.dumps({"label": label, "text": text}) + "\n" for text, label in ROWS))
    assert digest() == digest(seeds={5: None, 0: None}) == digest(task={"train": str(path)})
    assert digest() == digest(validation_per_class=3, test_rows=5) != digest(name="other")
    both = prepare(seeds={0: None, 1: None}, train_per_class=4)
    assert both.train[0].digest != both.train[1].digest


def test_the_draw_is_the_same_in_every_release():
    assert np.argsort(splits.random_keys(8, "topic", "train", 3)).tolist() == [5, 6, 3, 1, 0, 4, 7, 2]


def test_test_labels_have_no_influence_on_training(prepare, write_csv):
    one, other = (
        prepare(task={"test": write_csv("b.csv", [("x", first), ("y", "b")])}, train_per_class=4)
        for first in ("a", "0")
    )
    assert (one.info, one.train[0].digest) == (other.info, other.train[0].digest)
    assert (one.validation[0].digest, one.train[0].names) == (
        other.validation[0].digest,
        other.train[0].names,
    )
    assert (other.test.names, other.test.labels.tolist()) == (("a", "b", "0"), [2, 1])
    assert one.test.digest != other.test.digest


@pytest.mark.parametrize("own_file", [False, True])
def test_the_cap_of_a_search_narrows_only_validation(prepare, write_csv, own_file):
    task = (
        {"validation": write_csv("b.csv", [("v " + text, label) for text, label in ROWS])} if own_file else {}
    )
    whole, capped = (prepare(seeds={0: cap}, task=task, validation_per_class=8) for cap in (None, 2))
    assert len(whole.train[0]) == (160 if own_file else 144)
    assert capped.train[0].digest == whole.train[0].digest
    assert (per_class(whole.validation[0]), per_class(capped.validation[0])) == (
        {"a": 8, "b": 8},
        {"a": 2, "b": 2},
    )
    assert set(ids(capped.validation[0].tokens)) < set(ids(whole.validation[0].tokens))


@pytest.mark.parametrize(
    ("sizes", "train", "validation", "short"),
    [
        ({"train_per_class": 16, "validation_per_class": 500}, 16, 64, ["validation"]),
        ({"train_per_class": 100, "validation_per_class": 20}, 72, 8, ["training", "validation"]),
        ({"train_per_class": 100, "validation_per_class": 2}, 78, 2, ["training"]),
        ({"validation_per_class": 75}, 72, 8, ["validation"]),
        ({"train_rows": 30, "validation_per_class": 5}, 15, 5, []),
        ({"train_rows": 30, "train_per_class": 4}, 4, 10, []),
        ({"train_rows": 1000}, 72, 8, ["training", "validation"]),
    ],
)
def test_sizes_are_caps_and_a_shortfall_is_reported(prepare, sizes, train, validation, short):
    task = prepare(**sizes)
    assert per_class(task.train[0]) == {"a": train, "b": train}
    assert per_class(task.validation[0]) == {"a": validation, "b": validation}
    assert len(task.findings) == len(short)
    assert all(split in finding for split, finding in zip(short, task.findings, strict=True))


caps = st.none() | st.integers(6, 80)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), caps, caps, caps)
def test_any_plan_fits_its_caps_and_trains_every_class(counts, per_class, total, validation):
    data = DataSpec(train_per_class=per_class, train_rows=total, validation_per_class=validation)
    rows = np.array(counts)
    sizes = splits.plan_sizes(rows, rows, data, validate=True)
    assert (sizes.train >= 1).all() and (sizes.train + sizes.validation <= rows).all()
    assert (sizes.validation[rows > 1] >= 1).all()
    assert sizes.train.max() <= (per_class or 60) and sizes.train.sum() <= (total or 360)
    assert sizes.validation.max() <= (validation or 6)


def test_fewer_training_rows_than_classes_are_refused(prepare):
    with pytest.raises(InputError, match="train_rows: 2 classes"):
        prepare(train_rows=1)


def test_validation_holds_no_copy_of_a_training_text(prepare):
    task = prepare(ROWS[:50] * 3)
    assert len(task.validation[0])
    assert not set(ids(task.validation[0].tokens)) & set(ids(task.train[0].tokens))


def test_each_row_is_tokenized_once_and_sent_once(prepare, tokenizer, monkeypatch):
    seen = Counter()
    call = type(tokenizer).__call__
    monkeypatch.setattr(
        type(tokenizer),
        "__call__",
        lambda self, text, **more: seen.update(text) or call(self, text, **more),
    )
    task = prepare(seeds={0: None, 1: None, 2: 1}, train_per_class=30)
    counts = [seen[text] for text, _ in ROWS if text in seen]
    assert counts == [1] * (task.labelled_rows + len(task.test))
    buffers = []
    pickle.dumps((task.train, task.validation, task.test), protocol=5, buffer_callback=buffers.append)
    assert sum(np.shares_memory(np.asarray(each), task.test.tokens.ids) for each in buffers) == 1


@pytest.mark.parametrize("build", [tiny_t5, tiny_bert])
def test_texts_are_cut_as_the_tokenizer_cuts_them(tmp_path, build):
    tokenizer = AutoTokenizer.from_pretrained(build(tmp_path))
    texts = [" ".join(string.ascii_lowercase[:n]) for n in range(14)] * 100
    expected = tokenizer(texts, truncation=True, max_length=8)["input_ids"]
    table, rendering = pa.table({"text": texts}), Rendering({"text": "text"}, field_names=False)
    assert ids(tokenize_as_trained(table, rendering, tokenizer, 8, "t5")) == list(map(tuple, expected))
    assert len(tokenize_as_trained(table[:0], rendering, tokenizer, 8, "t5")) == 0


def test_what_the_tokenizer_loses_is_reported(prepare, tokenizer):
    rows = [(text + " 語 語" * (n < 50), "好坏"[n % 2]) for n, (text, _) in enumerate(ROWS)]
    fitting = len(tokenizer(ROWS[0][0])["input_ids"])
    with pytest.raises(
        InputError, match='cannot tell these labels apart: "坏" and "好"; give them `label_words`'
    ):
        prepare(rows)
    words = {"label_words": {"好": "good", "坏": "bad"}}
    (cut,) = prepare(rows, max_length=fitting, task=words).findings
    assert cut == f'max_length {fitting} cuts 50 of the 200 texts used (25.0%), at the end of "text"'
    unknown, *others = prepare(rows, task=words).findings
    assert ("unknown to the tokenizer" in unknown, others) == (True, [])


def test_label_tokens_spell_the_words_and_end(prepare, tokenizer):
    info = prepare(task={"label_words": {"a": "card arrival"}}).info
    assert info.label_tokens == tuple(tuple(tokenizer(word)["input_ids"]) for word in ("card arrival", "b"))


def test_texts_that_the_tokenizer_makes_identical_are_reported(prepare):
    rows = [("語" + chr(0x4E00 + n), "ab"[n % 2]) for n in range(40)]
    assert "cannot tell 40 of the 80 texts used (50.0%)" in prepare(rows + ROWS[:40]).findings[-1]
    alike = [(text, "a") for text, _ in rows]
    assert not any("cannot tell" in finding for finding in prepare(alike + ROWS[:40]).findings)


def test_a_long_passage_never_takes_the_question_after_it(prepare, write_csv, tokenizer):
    rows = [(text + " the" * 40 * (n < 10), "is it good", label) for n, (text, label) in enumerate(ROWS)]
    path = write_csv("pairs.csv", rows, ("passage", "question", "label"))
    task = prepare(task={"train": path, "text": ["passage", "question"]})
    assert task.findings == ['max_length 32 cuts 10 of the 200 texts used (5.0%), at the end of "passage"']
    assert {row[-4:] for split in task.splits for row in ids(split.tokens)} == {
        tuple(tokenizer("is it good")["input_ids"])
    }


@pytest.mark.parametrize(
    ("tail", "fields", "is_hashed_by_text"),
    [
        ("", {}, True),
        (" the" * 40, {}, True),
        ("", {"truncate": "start"}, True),
        (" the" * 40, {"truncate": "start"}, False),
        (" the" * 40, {"template": "{text} answer"}, False),
        (" </s>", {}, False),
        ("", {"template": "{text}</s>"}, False),
    ],
)
def test_a_row_keeps_the_digest_of_its_text_only_while_its_tokens_are_the_tokenizers_own(
    prepare, write_csv, tokenizer, tail, fields, is_hashed_by_text
):
    test = prepare(task={"test": write_csv("b.csv", [("red" + tail, "a")])} | fields).test
    text = fields.get("template", "{text}").format(text="red" + tail)
    released = hashlib.sha256(hashlib.sha256(f"1:a{text}".encode()).digest()).hexdigest()
    own_tokens = tuple(tokenizer(text, truncation=True, max_length=32)["input_ids"])
    assert (test.digest == released) == (ids(test.tokens) == [own_tokens]) == is_hashed_by_text


def test_what_the_tokenizer_lacks_of_a_template_is_not_blamed_on_the_rows(prepare):
    assert prepare(task={"template": "語 {text} 好 語"}).findings == [
        'template: the tokenizer has no token for "語", "好", so the model cannot read them'
    ]
