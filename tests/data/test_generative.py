"""Tasks with a `target`, and prompts for decoder-only models."""

import json

import pyarrow as pa
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from mocl_dist.data.prepare import prepare_task
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.inference.earlier_prompts import tokenize_as_trained
from mocl_dist.learning.attainable import check_attainable
from mocl_dist.learning.metrics import ExactMatch
from mocl_dist.registry import Registry
from mocl_dist.spec import DataSpec, TaskSpec
from tests.support.models import WORDS, tiny_t5

ROWS = [
    {"text": f"the cat {n}", "answer": [f"red {n}", f"blue {n}"], "label": WORDS[n % 2]} for n in range(50)
]
CHAT = (
    "<s>{{ strftime_now('%Y') }} user\n{{ messages[0].content | trim }}</s>\n"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
FIELDS = {"title": "title", "content": "content"}


def byte_pairs(layout="<s> $A"):
    """As GPT-2's and Llama 3's: a space belongs to the next word, and there is no padding token."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([" ".join(WORDS), *WORDS], trainer)
    core.post_processor = processors.TemplateProcessing(layout, special_tokens=[("<s>", 0), ("</s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=CHAT
    )


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    t5 = AutoTokenizer.from_pretrained(tiny_t5(tmp_path_factory.mktemp("t5")))
    return {"decoder": byte_pairs(), "t5": t5, "seq2seq": ByT5Tokenizer(), "encoder": t5}


@pytest.fixture
def prepare(tokenizers):
    def run(rows=ROWS, family="decoder", data=None, tokenizer=None, max_length=64, **fields):
        data = DataSpec(overlap="keep", **data or {})
        source = pa.Table.from_pylist(rows) if isinstance(rows, list) else rows
        task = load_task("topic", TaskSpec(train=source, **fields), data)
        return prepare_task(task, data, {0: None}, tokenizer or tokenizers[family], max_length, family)

    return run


def test_each_row_keeps_its_references_and_is_taught_the_first(prepare, tokenizers):
    task, tokenizer = prepare(family="t5", target="answer"), tokenizers["t5"]
    assert (task.info.max_new_tokens, task.info.classes, task.info.metric) == (50, (), "rouge_l")
    assert ([len(rows) for rows in task.splits], task.findings, task.commonest_class) == (
        [35, 5, 10],
        [],
        None,
    )
    for rows in task.splits:
        for ids, target, references in zip(rows.tokens, rows.targets, rows.references, strict=True):
            number = references[0].split()[1]
            assert references == (f"red {number}", f"blue {number}")
            assert ids.tolist() == tokenizer(f"text: the cat {number}")["input_ids"]
            assert target.tolist() == tokenizer(references[0])["input_ids"]
        assert list(rows.label_names()) == [each[0] for each in rows.references] and not rows.labels.any()


def test_a_task_without_classes_is_capped_as_one_class(prepare):
    task = prepare(target="answer", data={"train_rows": 20, "validation_per_class": 7, "test_rows": 3})
    assert ([len(rows) for rows in task.splits], task.findings) == ([20, 7, 3], [])
    (finding,) = prepare(target="answer", data={"train_per_class": 4}).findings
    assert finding == "it has no classes, so data.train_per_class leaves it 4 rows in all"


def test_the_digest_covers_every_reference_and_the_prompt(prepare):
    other = [row | {"answer": [row["answer"][0], "green"]} for row in ROWS]
    choices = [{}, {"rows": other}, {"data": {"chat_template": True}}, {"template": "{text}?"}]
    assert len({prepare(target="answer", **choice).test.digest for choice in [*choices, {}]}) == 4


def test_a_long_target_is_cut_and_reported_but_its_reference_is_whole(prepare, tokenizers):
    task = prepare(
        [row | {"answer": "red green blue cat"} for row in ROWS], target="answer", max_new_tokens=3
    )
    assert task.findings == ["max_new_tokens 3 cuts 50 of the 50 targets used (100.0%)"]
    assert tokenizers["decoder"].decode(next(iter(task.test.targets))) == " red green</s>"
    assert task.test.references[0] == ("red green blue cat",)


def attainable(task):
    return list(check_attainable(Registry(), task))


@pytest.mark.parametrize("family", ["decoder", "seq2seq"])
@pytest.mark.parametrize("metric", ["rouge_l", "exact_match"])
def test_a_tokenizer_of_bytes_can_write_every_target(prepare, family, metric):
    answers = ["好评 1", "bà bán cá", "was <s>20</s> now -5", "{\n  a: 1\n}"]
    rows = [row | {"answer": answers[n % 4]} for n, row in enumerate(ROWS)]
    task = prepare(rows, family, target="answer", metric=metric)
    assert (task.findings, attainable(task)) == ([], [])


def test_rows_that_can_never_be_right_are_counted_with_their_cause(prepare):
    answers = [["red cat"], ["red 語"], ["?!"], ["red green blue cat dog sun"], ["語", "blue"]]
    test = pa.Table.from_pylist([{"text": f"dog {n}", "answer": each} for n, each in enumerate(answers)])
    rows = [row | {"answer": ["red"]} for row in ROWS]
    assert attainable(prepare(rows, "t5", target="answer", test=test, max_new_tokens=4)) == [
        "1 of 5 test rows (20.0%) can never be right: rouge_l does not score even the target itself as "
        "right, as with '?!'; choose another `metric`",
        "1 of 5 test rows (20.0%) can never be right: the tokenizer cannot write the target, so that "
        "'red 語' becomes 'red'; choose another backbone",
        "1 of 5 test rows (20.0%) can never be right: the target is longer than max_new_tokens 4; raise it",
        "a perfect model would score 66.7 in rouge_l on the test rows",  # the mean of 1, 2/3, 0, 2/3 and 1
    ]


def test_a_target_that_is_cut_after_its_answer_can_be_right(prepare):
    rows = [row | {"answer": "yes: the cat and the dog"} for row in ROWS]
    settings = {"target": "answer", "metric": "exact_match", "max_new_tokens": 3}
    assert attainable(prepare(rows, answer_pattern="^(.+):", **settings)) == []
    shares, score = attainable(prepare(rows, answer_pattern=": (.+)", **settings))
    assert shares.startswith(
        "10 of 10 test rows (100.0%), 5 of 5 validation rows (100.0%), 35 of 35 training"
    )
    assert score == "a perfect model would score 0.0 in exact_match on the test rows"


def test_a_metric_of_all_rows_together_gets_only_its_best_score(prepare, monkeypatch):
    monkeypatch.setattr(ExactMatch, "row_scores", lambda *_: None)
    monkeypatch.setattr(ExactMatch, "score", lambda _, labels, texts: len(texts[0]) / len(labels[0][0]))
    rows = [row | {"answer": "red cat"} for row in ROWS]
    assert attainable(prepare(rows, target="answer", metric="exact_match", max_new_tokens=2)) == [
        f"a perfect model would score {300 / 7:.1f} in exact_match on the test rows"
    ]


def test_test_targets_of_another_length_are_reported_unless_the_pattern_mends_it(prepare):
    long = [row | {"answer": "the cat is not a dog, so the answer is B"} for row in ROWS]
    short = [{"text": f"dog {n}", "answer": "B"} for n in range(9)]

    def findings(train, test, **fields):
        return prepare(train, test=pa.Table.from_pylist(test), target="answer", **fields).findings

    assert findings(long, short)[0].startswith(
        "test targets are far shorter than those of training (a median of 1 "
    )
    assert findings(short, long)[0].startswith("test targets are far longer")
    assert findings(long, short, answer_pattern="answer is (.)") == []
    assert findings(long, short, answer_pattern="####")[0].startswith("answer_pattern matches none")


def test_numbers_that_rouge_l_would_score_are_reported(prepare):
    numbers = [row | {"answer": ("-5", "1.5", "1/2")[n % 3]} for n, row in enumerate(ROWS)]
    worked = [row | {"answer": f"the sum is {row['answer']}"} for row in numbers]
    for task in (
        prepare(numbers, target="answer"),
        prepare(worked, target="answer", answer_pattern="is (.+)"),
    ):
        (finding,) = task.findings
        assert finding.endswith("set `metric: exact_match`")
    assert prepare(numbers, target="answer", metric="exact_match").findings == []
    assert prepare(worked, target="answer").findings == []


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"target": "answer", "answer_pattern": "(a"}, "not a regular expression"),
        ({"answer_pattern": "a"}, "with a `target`"),
    ],
)
def test_a_pattern_that_cannot_be_used_is_refused(fields, problem):
    with pytest.raises(ValueError, match=problem):
        TaskSpec(**fields)


def test_what_cannot_generate_is_refused(prepare):
    with pytest.raises(InputError, match='task "topic": target: an encoder cannot generate'):
        prepare(family="encoder", target="answer")
    with pytest.raises(InputError, match="chat_template: the backbone is not a decoder-only"):
        prepare(family="t5", data={"chat_template": True})
    with pytest.raises(ValueError, match="has no classes"):
        prepare(target="answer", label="mood")


def test_a_superni_file_gives_its_definition_to_every_instance(prepare, tmp_path, tokenizers):
    instances = [{"id": n, "input": f"cat {n}", "output": ["a", "b"] if n % 2 else "[c]"} for n in range(20)]
    examples = [{"input": "example", "output": "unused"}]
    document = {"Positive Examples": examples, "Instances": instances, "Definition": ["Say it."]}
    (path := tmp_path / "a.json").write_text(json.dumps(document, indent=1))
    task = prepare(str(path), test=str(path), text=["definition", "input"], target="output")
    assert task.test.references == (("[c]",), ("a", "b")) * 10
    prompt = tokenizers["decoder"].decode(next(iter(task.test.tokens)))
    assert prompt == "<s>definition: Say it. input: cat 0\nAnswer:"


@pytest.mark.parametrize("layout", ["<s> $A", "<s> $A </s>"])
@pytest.mark.parametrize(
    ("template", "chat", "whole"),
    [
        (None, False, "<s>text: the cat 0\nAnswer: the</s>"),
        ("Sort {text}\n", False, "<s>Sort the cat 0\nthe</s>"),
        ("{text}", False, "<s>the cat 0 the</s>"),
        ("<s>{text}</s>", False, "<s>the cat 0</s>the</s>"),
        ("{text}</s> ", False, "<s>the cat 0</s> the</s>"),
        ("<s>{text}", True, "<s>26 Jul 2024 user\nthe cat 0</s>\nassistant\nthe</s>"),
        ("{text}\nTopic: ", False, "<s>the cat 0\nTopic: the</s>"),
        ("{text}\nTopic:\n", False, "<s>the cat 0\nTopic:\nthe</s>"),
        ("{text}? ", True, "<s>26 Jul 2024 user\nthe cat 0?</s>\nassistant\nthe</s>"),
    ],
)
def test_a_prompt_and_its_answer_are_the_tokens_of_the_whole_text(prepare, layout, template, chat, whole):
    tokenizer = byte_pairs(layout)
    settings = {"template": template, "data": {"chat_template": chat}, "test": pa.Table.from_pylist(ROWS[:1])}
    expected = tokenizer(whole, add_special_tokens=False)["input_ids"]
    task = prepare(tokenizer=tokenizer, **settings)
    assert [*next(iter(task.test.tokens)), *task.info.label_tokens[task.test.labels[0]]] == expected
    test = prepare(tokenizer=tokenizer, target="label", **settings).test
    assert [*next(iter(test.tokens)), *next(iter(test.targets))] == expected


@pytest.mark.parametrize(
    ("template", "ending", "whole"),
    [
        ("{text}", "\n", "<s>the cat 0\nthe</s>"),
        ("{text}", "\r\n\r\n", "<s>the cat 0\n\nthe</s>"),
        ("{text}", " ", "<s>the cat 0 the</s>"),
        ("Sort {text}", "\n", "<s>Sort the cat 0 the</s>"),
    ],
)
def test_a_finished_prompt_keeps_its_last_line_breaks(prepare, tokenizers, template, ending, whole):
    tokenizer, rows = tokenizers["decoder"], [row | {"text": row["text"] + ending} for row in ROWS]
    settings = {"template": template, "test": pa.Table.from_pylist(rows[:1])}
    expected = tokenizer(whole, add_special_tokens=False)["input_ids"]
    task = prepare(rows, **settings)
    (prompt,) = task.test.tokens
    assert [*prompt, *task.info.label_tokens[task.test.labels[0]]] == expected
    assert [*prompt, *next(iter(prepare(rows, target="label", **settings).test.targets))] == expected
    # An export gives the same tokens, also to a row that is cut.
    new = pa.table({"text": [rows[0]["text"], f"the cat 0{' sun' * 99}{ending}"]})
    for tokens in tokenize_as_trained(new, task.rendering, tokenizer, len(prompt), "decoder"):
        assert tokens.tolist() == prompt.tolist()


@pytest.mark.parametrize("lead", ["", " ", "\n"])  # as Phi-4 has it, and Llama 2
def test_an_answer_starts_as_the_chat_template_spells_an_assistants_turn(prepare, lead):
    tokenizer = byte_pairs()
    tokenizer.chat_template = (
        "<s>{{ messages[0].content }}<s>{% for turn in messages[1:] %}"
        + lead
        + "{{ turn.content }}</s>{% endfor %}"
    ).replace("\n", "{{ '\\n' }}")
    turns = [{"role": "user", "content": "text: the cat 0"}, {"role": "assistant", "content": "the"}]
    expected = tokenizer.apply_chat_template(turns)["input_ids"]
    settings = {
        "tokenizer": tokenizer,
        "data": {"chat_template": True},
        "test": pa.Table.from_pylist(ROWS[:1]),
    }
    task = prepare(**settings)
    assert [*next(iter(task.test.tokens)), *task.info.label_tokens[task.test.labels[0]]] == expected
    test = prepare(target="label", **settings).test
    assert [*next(iter(test.tokens)), *next(iter(test.targets))] == expected


@pytest.mark.parametrize(
    ("family", "chat"),
    [("decoder", False), ("decoder", True), ("t5", False), ("seq2seq", False), ("encoder", False)],
)
def test_a_long_row_loses_the_end_of_its_longest_field_and_never_the_cue(tokenizers, family, chat):
    tokenizer = tokenizers[family]
    rendering = Rendering(FIELDS, "the {content} is {title} answer", chat_template=chat)

    def tokens(words, max_length):
        table = pa.table({"title": ["red cat"], "content": ["dog" + " sun" * words]})
        return next(iter(tokenize_as_trained(table, rendering, tokenizer, max_length, family))).tolist()

    short = tokens(5, 500)
    assert tokens(40, len(short)) == tokens(9000, len(short)) == tokens(5, len(short)) == short
    with pytest.raises(InputError, match="leaves no room for the text"):
        tokens(5, 4)


def test_the_answers_of_other_encoder_decoders_have_their_special_tokens(prepare):
    tokenizer = byte_pairs("<s> $A </s>")  # as BART's
    info = prepare(family="seq2seq", tokenizer=tokenizer).info
    assert [tokenizer.decode(each) for each in info.label_tokens] == ["<s>a</s>", "<s>the</s>"]
