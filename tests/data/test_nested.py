"""Paths into nested rows, conversations and SQuAD, from every kind of source."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mocl_dist.data.readers.files import read_batches, typed_json_rows
from mocl_dist.data.readers.text_files import BATCH_ROWS
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.sources import read_splits
from mocl_dist.errors import InputError
from mocl_dist.inference.texts import as_table, rendering_for
from mocl_dist.spec import DataSpec, TaskSpec

KINDS = ("jsonl", "json", "parquet", "arrow", "pandas", "pandas of arrays", "dataset", "saved", "hub")
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 41200\n"


def jsonl(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


@pytest.fixture(params=KINDS)
def source(request, tmp_path):
    """Turns rows into the fields of a task that reads them."""

    def of(rows):
        kind, path = request.param, tmp_path / f"train.{request.param}"
        if kind == "jsonl":
            return {"train": jsonl(path, rows)}
        if kind == "json":
            path.write_text(json.dumps(rows, indent=1))
            return {"train": str(path)}
        if kind == "pandas":
            return {"train": pd.DataFrame(rows)}
        table = pa.Table.from_pylist(rows)
        if kind == "parquet":
            pq.write_table(table, path)
            return {"train": str(path)}
        if kind in ("arrow", "pandas of arrays"):
            return {"train": table if kind == "arrow" else table.to_pandas()}
        dataset = request.getfixturevalue("offline_datasets").Dataset(table)
        if kind == "saved":
            dataset.save_to_disk(path)
            return {"train": str(path)}
        if kind == "hub":
            path.mkdir()
            jsonl(path / "train.jsonl", rows)
            return {"hub": str(path)}
        return {"train": dataset}

    return of


def read(found=None, **fields):
    """Each training row's text, with its references or its label."""
    spec = TaskSpec(**fields)
    warn = (found if found is not None else []).append
    table = read_splits(spec, Rendering.of(spec, DataSpec()), warn)["train"].table
    answers = table["references" if spec.target else "label"]
    return list(zip(table["text"].to_pylist(), answers.to_pylist(), strict=True))


PAIRS = [{"translation": {"de": f"{n} Äpfel", "en": f"{n} apples"}} for n in (2, 3)]


def test_a_path_is_a_column_and_a_field_of_a_template(source):
    rows = read(
        **source(PAIRS), text=["translation.de"], target="translation.en", template="Say {translation.de}:"
    )
    assert rows == [("Say 2 Äpfel:", ["2 apples"]), ("Say 3 Äpfel:", ["3 apples"])]


def test_a_path_reaches_items_labels_and_filters(source):
    rows = [
        {"q": {"choices": [{"text": "red"}, {"text": "blue"}]}, "meta": {"ok": True, "lang": "en"}},
        {"q": {"choices": [{"text": "tin"}]}, "meta": {"ok": False, "lang": "de"}},
        {"q": {"choices": [{"text": "rot"}]}, "meta": {"ok": False, "lang": "fr"}},
    ]
    text = {
        "A": "q.choices.0.text",
        "B": "Q.Choices.text.1",
        "C": "q.choices.2.text",
        "Z": "q.choices.-1.text",
    }
    assert read(**source(rows), text=text, label="meta.ok", where={"meta.lang": ["en", "de"]}) == [
        ("A: red B: blue Z: blue", "true"),
        ("A: tin Z: tin", "false"),
    ]


def test_a_name_that_holds_a_dot_comes_before_a_path(source):
    rows = [{"a.b": "flat", "a": {"b": "nested", "c.d": "dotted key"}, "x.y": {"z": "yes"}}]
    assert read(**source(rows), text={"1": "a.b", "2": "a.c.d"}, label="x.y.z") == [
        ("1: flat 2: dotted key", "yes")
    ]


def test_a_wrong_path_is_refused_with_the_right_ones(source):
    fields = source(PAIRS)
    with pytest.raises(InputError, match=r'no column "translation\.ed"; did you mean "translation\.(de|en)"'):
        read(**fields, text=["translation.de", "translation.ed"], target="translation.en")
    with pytest.raises(InputError, match=r"name a value inside it: translation\.de, translation\.en"):
        read(**fields, text=["translation"], target="translation.en")


def test_a_path_may_first_appear_in_the_last_row(tmp_path):
    rows = [{"t": {"de": "a", "en": "b"}}] * BATCH_ROWS + [{"t": {"fr": "c", "en": "d"}}]
    found = read(train=jsonl(tmp_path / "a.jsonl", rows), text={"fr": "t.fr"}, target="t.en")
    assert (len(found), found[0], found[-1]) == (len(rows), ("", ["b"]), ("fr: c", ["d"]))


def test_a_path_enters_the_objects_that_pandas_saves_in_a_csv(tmp_path):
    pd.DataFrame(PAIRS).to_csv(tmp_path / "a.csv")
    found = []
    rows = read(found, train=str(tmp_path / "a.csv"), text={"de": "translation.de"}, target="translation.en")
    assert (rows[0], found) == (("de: 2 Äpfel", ["2 apples"]), [])


CHATS = [
    [("user", "Where?"), ("assistant", '["here", "there"]')],
    [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Why?"), ("assistant", "So.")],
    [("user", "Rain?"), ("assistant", None), ("tool", "dry"), ("assistant", "No.")],
    [("user", "Anyone?")],
]
SHAREGPT = {"user": "human", "assistant": "gpt"}
LAYOUTS = {
    "messages": lambda turns: [{"role": role, "content": text} for role, text in turns],
    "sharegpt": lambda turns: [{"from": SHAREGPT.get(role, role), "value": text} for role, text in turns],
    "pieces": lambda turns: [
        {"role": role, "content": [{"type": "text", "text": text}] if text else []} for role, text in turns
    ],
    "lists": lambda turns: {"from": [role for role, _ in turns], "value": [text for _, text in turns]},
}
CHAT_TEXT = {part: f"chat.{part}" for part in ("system", "history", "user")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_conversation_is_one_row_whose_target_is_its_last_answer(source, layout):
    found, rows = [], [{"chat": LAYOUTS[layout](turns)} for turns in CHATS]
    assert read(found, **source(rows), text=CHAT_TEXT, target="chat.assistant") == [
        ("user: Where?", ['["here", "there"]']),
        ("system: Be brief. history: user: Hi\nassistant: Hello user: Why?", ["So."]),
        ("user: Rain?\ntool: dry", ["No."]),
        ("user: Anyone?", []),
    ]
    (finding,) = found
    assert "1 of 4 conversations have several turns" in finding


def test_turns_that_the_task_does_not_read_are_reported(source):
    found, rows = [], [{"chat": LAYOUTS["messages"](turns)} for turns in CHATS]
    read(found, **source(rows), text=["chat.user"], target="chat.assistant")
    assert "a system message, found in 1 of its conversations; add chat.system" in found[0]
    assert "earlier turns, found in 1 of its conversations; add chat.history" in found[1]


def test_messages_of_differing_shapes_are_read_from_the_hub(tmp_path, offline_datasets):
    asked = [{"role": "user", "content": "1"}, {"role": "user", "content": [{"text": "2"}], "name": "Ann"}]
    jsonl(
        tmp_path / "train.jsonl", [{"chat": [each, {"role": "assistant", "content": "3"}]} for each in asked]
    )
    rows = read(hub=str(tmp_path), text=CHAT_TEXT, target="chat.assistant")
    assert rows == [("user: 1", ["3"]), ("user: 2", ["3"])]


def test_the_user_may_have_another_name(tmp_path):
    rows = [{"chat": LAYOUTS["sharegpt"]([("Customer", "Hi"), ("assistant", "Hello")])}]
    found = read(train=jsonl(tmp_path / "a.jsonl", rows), text=CHAT_TEXT, target="chat.assistant")
    assert found == [("user: Hi", ["Hello"])]


def test_a_picture_in_a_message_is_refused(tmp_path):
    rows = [{"chat": [{"role": "user", "content": [{"type": "image_url", "image_url": "a.png"}]}]}]
    with pytest.raises(InputError, match=r"a\.jsonl: a message holds something other than text"):
        read(train=jsonl(tmp_path / "a.jsonl", rows), text=CHAT_TEXT, target="chat.assistant")


def question(text, *answers):
    spans = [{"text": each, "answer_start": 0} for each in answers]
    return {"id": text, "question": text, "answers": spans, "is_impossible": not answers}


PARAGRAPHS = [
    {"context": "A red pot.", "qas": [question("What?", "a pot", "pot"), question("Who?")]},
    {"context": "Unasked.", "qas": []},
    {"context": "Two lamps.", "qas": [question("How many?", "Two")]},
]
ARTICLES = [{"title": "Pots", "paragraphs": PARAGRAPHS[:2]}, {"title": "Lamps", "paragraphs": PARAGRAPHS[2:]}]
FLAT = [
    {"context": each["context"], "question": asked["question"]}
    | {"answers": {key: [span[key] for span in asked["answers"]] for key in ("text", "answer_start")}}
    for each in PARAGRAPHS
    for asked in each["qas"]
]
SQUAD = {"text": ["context", "question"], "target": "answers.text"}
QUESTIONS = [
    ("context: A red pot. question: What?", ["a pot", "pot"]),
    ("context: A red pot. question: Who?", ["unanswerable"]),
    ("context: Two lamps. question: How many?", ["Two"]),
]


@pytest.mark.parametrize("rows", [FLAT, PARAGRAPHS, ARTICLES, [{"version": "2", "data": ARTICLES}]])
def test_squad_gives_a_row_for_each_question(source, rows):
    found = []
    assert read(found, **source(rows), **SQUAD) == QUESTIONS
    (finding,) = found
    assert '1 of 3 questions have no answer, so their target is "unanswerable"' in finding


def test_the_original_file_of_squad_is_read_and_can_be_filtered(tmp_path):
    (path := tmp_path / "dev-v2.0.json").write_text(json.dumps({"version": "v2.0", "data": ARTICLES}))
    assert read(train=str(path), **SQUAD) == read(train=pd.read_json(path), **SQUAD) == QUESTIONS
    assert read(train=str(path), **SQUAD, where={"is_impossible": "false"}) == QUESTIONS[::2]
    assert [row["title"] for row in typed_json_rows(path, SQUAD["text"], "utf-8")] == [
        "Pots",
        "Pots",
        "Lamps",
    ]


def test_new_rows_need_no_answers_and_find_their_task(tmp_path):
    tasks = {
        "chat": Rendering(CHAT_TEXT),
        "german": Rendering({"de": "translation.de"}),
        "french": Rendering({"fr": "translation.fr"}),
        "squad": Rendering({"context": "context", "question": "question"}),
    }
    asked = {"paragraphs": [{"context": "A pot.", "qas": [{"question": "What?"}]}]}
    for name, row, text in (
        ("chat", {"chat": [{"role": "user", "content": "Hi"}]}, "user: Hi"),
        ("french", {"translation": {"fr": "Salut"}}, "fr: Salut"),
        ("squad", {"data": [asked]}, "context: A pot. question: What?"),
    ):
        (tmp_path / "new.json").write_text(json.dumps(row, indent=1))
        (batch,) = read_batches(tmp_path / "new.json", list(tasks[name].fields.values()))
        for rows in [batch] if name == "squad" else [batch, [row], pd.DataFrame([row])]:
            table, _ = as_table(rows, None)
            assert rendering_for(tasks, None, table, None).render(table).to_pylist() == [text]


@pytest.mark.parametrize(
    ("train", "test", "fields"),
    [
        ({"text": "a", "label": "b"}, {"index": 0, "text": "a"}, {}),
        ({"text": "a", "label": "b"}, {"text": "a", "label": None}, {}),
        (FLAT[0], FLAT[1], SQUAD),
        (PAIRS[0], {"translation": {"de": "a"}}, {"text": ["translation.de"], "target": "translation.en"}),
    ],
)
def test_withheld_answers_get_advice_that_fits(tmp_path, train, test, fields):
    files = {
        split: jsonl(tmp_path / f"{split}.jsonl", [row]) for split, row in (("train", train), ("test", test))
    }
    with pytest.raises(InputError, match=r"test\.jsonl: no .*give a labelled file as `test`"):
        read(**files, **fields)


def test_a_test_file_without_labels_is_not_said_to_lack_a_header(write_csv):
    train, test = write_csv("a.csv", [("a", "b")]), write_csv("b.csv", [(0, "a")], ("index", "text"))
    with pytest.raises(
        InputError, match=r'no column "label"; choose from index, text \(if its answers are with'
    ):
        read(train=train, test=test)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.jsonl", "a.json", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POINTER, "a Git LFS pointer.*git lfs pull"),
        ("/annex/objects/SHA256E-s41200--00.csv\n", "a git-annex pointer"),
        ("\n\n<!DOCTYPE html>\n<html lang=en>", "a web page"),
    ],
)
def test_what_stands_in_for_a_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}: it is {message}"):
        read(train=str(tmp_path / name))


def test_a_pointer_is_named_among_aligned_files_and_in_folders(tmp_path, offline_datasets):
    (tmp_path / "x.txt.gz").write_bytes(gzip.compress(b"a\nb\nc\n"))
    (tmp_path / "y.txt").write_text(POINTER)
    offline_datasets.Dataset.from_list(PAIRS).save_to_disk(tmp_path / "saved")
    next((tmp_path / "saved").glob("*.arrow")).write_text(POINTER)
    (tmp_path / "clone").mkdir()
    (tmp_path / "clone" / "train.parquet").write_text(POINTER)
    for fields in (
        {"train": {"text": str(tmp_path / "x.txt"), "label": str(tmp_path / "y.txt")}},
        {"train": str(tmp_path / "saved")},
        {"hub": str(tmp_path / "clone")},
    ):
        with pytest.raises(InputError, match="is a Git LFS pointer"):
            read(**fields)
