"""A task whose answer is text that the model writes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import checks, token_checks
from mocl_dist.data.kinds.base import Answers, Model, TaskKind, without_empty
from mocl_dist.data.prompts import CHUNK_ROWS, PromptTokenizer
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.sources import Split
from mocl_dist.data.tokens import Tokens
from mocl_dist.data.truncation import MAX_CHARACTERS_A_TOKEN
from mocl_dist.errors import InputError
from mocl_dist.spec import TaskSpec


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
        return TaskInfo(name, (), (), (), spec.metric, spec.max_new_tokens)

    def check(self, task: TaskInfo, train: pa.Table, scored: Mapping[str, Split]) -> Iterator[str]:
        if task.metric == "rouge_l":
            yield from checks.unscored_references(scored["test"].table if "test" in scored else train)

    def for_backbone(self, task: TaskInfo, prompter: PromptTokenizer) -> TaskInfo:
        if not prompter.answers_in_tokens:
            raise InputError("target: an encoder cannot generate text; choose T5 or a decoder-only backbone")
        return task

    def with_targets(
        self, task: TaskInfo, rows: Rows, table: pa.Table, prompter: PromptTokenizer, found: list[str]
    ) -> Rows:
        """A row is taught its first reference."""
        references, limit = tuple(map(tuple, table["references"].to_pylist())), task.max_new_tokens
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
        return np.fromiter(rows.references, object, len(rows))

    def errors(self, right: np.ndarray, answers: Answers, scores: np.ndarray | None) -> np.ndarray:
        return np.zeros(len(right)) if scores is None else 1 - 2 * scores
