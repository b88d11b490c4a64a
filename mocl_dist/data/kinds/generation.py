"""A task whose answer is text that the model writes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import token_checks
from mocl_dist.data.kinds.base import Answers, Model, TaskKind, without_empty
from mocl_dist.data.prompts import CHUNK_ROWS, PromptTokenizer
from mocl_dist.data.rows import References, Rows, TaskInfo
from mocl_dist.data.sources import Split
from mocl_dist.data.tokens import Tokens
from mocl_dist.data.truncation import MAX_CHARACTERS_A_TOKEN
from mocl_dist.errors import InputError, counted
from mocl_dist.spec import TaskSpec

SAMPLE_ROWS = 10_000
# Two medians of length are far apart if they differ both by this factor and by this many characters.
FAR_RATIO, FAR_CHARACTERS = 3, 10
_NUMBER = re.compile(r"\W*\d[\W\d]*")  # digits and signs, with no letter


class Generation(TaskKind):
    def usable_rows(
        self, sources: Mapping[str, Split], spec: TaskSpec, found: list[str]
    ) -> dict[str, pa.Table]:
        tables = {}
        for split, source in sources.items():
            lacks_target = pc.equal(pc.list_value_length(source.table["references"]), 0)
            table = without_empty(source.table, lacks_target, "target", split, source.origin, found)
            lacks_text = pc.equal(table["text"], "")
            tables[split] = without_empty(table, lacks_text, "text", split, source.origin, found)
        return tables

    def task_info(self, name: str, spec: TaskSpec, train: Split) -> TaskInfo:
        return TaskInfo(name, (), (), (), spec.metric, spec.max_new_tokens, spec.answer_pattern)

    def check(self, task: TaskInfo, train: pa.Table, scored: Mapping[str, Split]) -> Iterator[str]:
        pattern, taught = task.answer_pattern, _sample(train)
        samples = {split: _sample(source.table) for split, source in scored.items()}
        if pattern and not any(re.search(pattern, each) for each in chain(taught, *samples.values())):
            yield "answer_pattern matches none of the targets, so they are compared whole"
        numbers = [each for each in taught if _NUMBER.fullmatch(find_answer(each, pattern))]
        if task.metric == "rouge_l" and 2 * len(numbers) > len(taught):
            yield (
                "most answers are numbers, and rouge_l scores 5 as right for -5, and 1/2 for 1.2; "
                "set `metric: exact_match`"
            )
        usual = _usual_length(taught, pattern)
        for split, targets in samples.items():
            length = _usual_length(targets, pattern)
            shorter, longer = sorted([length, usual])
            if longer >= max(FAR_RATIO * shorter, shorter + FAR_CHARACTERS):
                direction = "shorter" if length < usual else "longer"
                yield (
                    f"{split} targets are far {direction} than those of training "
                    f"(a median of {counted(length, 'character')} against {usual:,}), "
                    "so a model that answers as it was taught will score badly; "
                    "`answer_pattern` can take the answer out of a longer text"
                )

    def for_backbone(self, task: TaskInfo, prompter: PromptTokenizer) -> TaskInfo:
        if not prompter.answers_in_tokens:
            raise InputError("target: an encoder cannot generate text; choose T5 or a decoder-only backbone")
        return task

    def with_targets(
        self, task: TaskInfo, rows: Rows, table: pa.Table, prompter: PromptTokenizer, found: list[str]
    ) -> Rows:
        """Adds the references, and tokenizes each row's first reference as its training target."""
        references, limit = tuple(map(References, table["references"].to_pylist())), task.max_new_tokens
        parts, cut = [], 0
        for start in range(0, len(references), CHUNK_ROWS):
            texts = [
                each[0][: limit * MAX_CHARACTERS_A_TOKEN] for each in references[start : start + CHUNK_ROWS]
            ]
            answers = prompter.answers(texts)
            cut += sum(len(ids) >= limit for ids in answers)
            parts.append(Tokens.of([[*ids[: limit - 1], prompter.end_token] for ids in answers]))
        if cut:
            found.append(f"max_new_tokens {limit} cuts {token_checks.share(cut, len(references), 'targets')}")
        return replace(rows, targets=Tokens.join(parts), references=references)

    def target(
        self, task: TaskInfo, rows: Rows, row: int, prompter: PromptTokenizer
    ) -> tuple[list[int], bool]:
        assert rows.targets is not None and rows.references is not None
        (ids,), (whole,) = rows.targets.take(np.array([row])), prompter.answers(rows.references[row][:1])
        return ids.tolist(), len(whole) >= task.max_new_tokens

    def summary(self, task: TaskInfo) -> str:
        return "generative"

    def reads_scoring(self) -> bool:
        return False

    def predict(self, task: TaskInfo, model: Model) -> Answers:
        return model.write_texts(task)

    def right_answers(self, task: TaskInfo, rows: Rows) -> np.ndarray:
        assert rows.references is not None
        answers = (
            References((find_answer(each, task.answer_pattern) for each in row), row.source)
            for row in rows.references
        )
        return np.fromiter(answers, object, len(rows))

    def given_answers(self, task: TaskInfo, predictions: np.ndarray) -> np.ndarray:
        answers = (text and find_answer(text, task.answer_pattern) for text in predictions)
        return np.fromiter(answers, object, len(predictions))

    def errors(self, right: np.ndarray, answers: Answers, scores: np.ndarray | None) -> np.ndarray:
        return np.zeros(len(right)) if scores is None else 1 - 2 * scores


def find_answer(text: str, pattern: str | None) -> str:
    """The pattern's last match, or that match's first group. A text without a match is its own answer."""
    for match in reversed(list(re.finditer(pattern, text))) if pattern else ():
        for found in filter(None, match.groups() or [match[0]]):
            if found.strip():
                return found.strip()
    return text


def _sample(table: pa.Table) -> list[str]:
    """The first references of rows from all over the table."""
    rows = np.linspace(0, len(table) - 1, min(len(table), SAMPLE_ROWS)).astype(int)
    return pc.list_element(table["references"].take(rows), 0).to_pylist()


def _usual_length(targets: list[str], pattern: str | None) -> int:
    return median_low(len(find_answer(target, pattern)) for target in targets)
