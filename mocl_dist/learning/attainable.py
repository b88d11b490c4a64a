"""What a perfect model would score: each target, passed through the tokenizer, the limit and the metric."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mocl_dist.data.prepare import PreparedTask
from mocl_dist.data.prompts import decode_answer
from mocl_dist.data.rows import Rows
from mocl_dist.data.tokenizing import shared_length
from mocl_dist.data.truncation import MAX_CHARACTERS_A_TOKEN
from mocl_dist.errors import counted
from mocl_dist.learning.scoring import ROUNDING, Scorer
from mocl_dist.registry import Registry

# The most training rows to check. No score is reported on them, and a plugin's metric may be slow.
TRAINING_ROWS = 2_000
SHOWN_CHARACTERS = 60
# The reasons why a right answer can lose points, in the order in which they apply. `_forms` gives the answer
# after each.
CAUSES = (
    "{metric} does not score even the target itself as right, as with {target}; choose another `metric`",
    "the tokenizer cannot write the target, so that {target} becomes {answer}; choose another backbone",
    "the target is longer than max_new_tokens {limit}; raise it",
)


@dataclass(frozen=True)
class Miss:
    """A row that can never be right."""

    cause: int  # an index into CAUSES
    target: str
    answer: str  # what the target becomes through that cause


def check_attainable(registry: Registry, task: PreparedTask) -> Iterator[str]:
    """Yields warnings about generative rows that can never be right. Classification has no such rows."""
    if task.test.references is None:
        return
    splits = {"test": task.test}
    if task.train:  # a held-out task has only test rows
        seed, train = next(iter(task.train.items()))
        splits |= {"validation": task.validation[seed], "training": train}
        if len(train) > TRAINING_ROWS:
            sample = np.linspace(0, len(train) - 1, TRAINING_ROWS).astype(int)
            splits["sampled training"] = splits.pop("training").take(sample)
    splits = {name: rows for name, rows in splits.items() if len(rows)}
    scored, rows = next(iter(splits.items()))  # `learn` has no test rows
    scorer = Scorer(registry, task.info, rows)
    if scorer.row_scores(rows.label_names()[:1], np.array([0])) is not None:
        found = {name: _misses(registry, task, each) for name, each in splits.items()}
        yield from _describe(task, splits, {name: misses for name, (misses, _) in found.items()})
        lost, best = found[scored]
        if not lost:
            return
    else:  # the metric is not a mean over rows
        best = scorer.score(np.array([forms[-1] for forms in _forms(task, list(rows.label_names()))], object))
    if best < 1 - ROUNDING:
        yield f"a perfect model would score {100 * best:.1f} in {task.info.metric} on the {scored} rows"


def _forms(task: PreparedTask, targets: list[str]) -> list[tuple[str, str, str]]:
    """Returns each target as given, after a round trip through the tokenizer, and after truncation."""
    prompter, room = task.prompter, task.info.max_new_tokens - 1  # the end token takes one
    longest = task.info.max_new_tokens * MAX_CHARACTERS_A_TOKEN
    forms = []
    for target, ids in zip(targets, prompter.answers([each[:longest] for each in targets]), strict=True):
        written = decode_answer(prompter.tokenizer, ids)
        cut = decode_answer(prompter.tokenizer, ids[:room]) if len(ids) > room else written
        forms.append((target, written + target[longest:], cut))
    return forms


def _misses(registry: Registry, task: PreparedTask, rows: Rows) -> tuple[list[Miss], float]:
    """Finds the rows for which no reference can get a full score, and the best mean score of all the rows."""
    scorer, references = Scorer(registry, task.info, rows), rows.references or ()
    row_of = np.repeat(np.arange(len(rows)), list(map(len, references)))
    forms = np.array(_forms(task, [target for each in references for target in each]), object)

    def best_scores(step: int, among: np.ndarray) -> np.ndarray:
        chosen, best = np.isin(row_of, among), np.zeros(len(rows))
        if chosen.any():
            scores = scorer.row_scores(forms[chosen, step], row_of[chosen])
            assert scores is not None
            np.maximum.at(best, row_of[chosen], scores)
        return best

    final = best_scores(-1, np.arange(len(rows)))
    # A metric that also compares with the source, as SARI does, seldom gives even a reference 1.
    full = best_scores(0, np.arange(len(rows))) if registry.metric(task.info.metric).reads_source else 1
    wrong = np.flatnonzero(final < full - ROUNDING)
    is_lost = np.stack([best_scores(0, wrong), best_scores(1, wrong), final]) < full - ROUNDING
    causes, first_forms = is_lost.argmax(axis=0), forms[np.searchsorted(row_of, np.arange(len(rows)))]
    misses = [Miss(causes[row], first_forms[row, 0], first_forms[row, causes[row]]) for row in wrong]
    return misses, float(final.mean())


def _describe(task: PreparedTask, splits: dict[str, Rows], misses: dict[str, list[Miss]]) -> Iterator[str]:
    for cause, text in enumerate(CAUSES):
        lost = {name: [miss for miss in each if miss.cause == cause] for name, each in misses.items()}
        lost = {name: each for name, each in lost.items() if each}
        if not lost:
            continue
        shares = ", ".join(_share(len(each), len(splits[name]), name) for name, each in lost.items())
        example = min((miss for each in lost.values() for miss in each), key=lambda miss: len(miss.target))
        reason = text.format(
            metric=task.info.metric,
            limit=task.info.max_new_tokens,
            target=_excerpt(example.target, example.answer),
            answer=_excerpt(example.answer, example.target),
        )
        yield f"{shares} can never be right: {reason}"


def _share(count: int, total: int, split: str) -> str:
    return f"{count:,} of {counted(total, f'{split} row')} ({count / total:.1%})"


def _excerpt(text: str, other: str) -> str:
    """Quotes an excerpt of `text` that starts a little before it first differs from `other`."""
    start = 0 if text == other else max(shared_length(text, other) - SHOWN_CHARACTERS // 2, 0)
    end = start + SHOWN_CHARACTERS
    return repr(("..." if start else "") + text[start:end] + ("..." if end < len(text) else ""))
