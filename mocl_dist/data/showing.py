"""Shows rows for a person to check, decoded from the exact tokens that the model gets."""

from collections.abc import Iterator, Mapping, Sequence

from mocl_dist.data.kinds import kind_of
from mocl_dist.data.prepare import PreparedTask
from mocl_dist.data.prompts import UNCUT, PromptTokenizer
from mocl_dist.data.tokenizing import shared_length

LEGEND = r"«...» marks a special token or a cut, and \n is a line break."


def show_rows(task: PreparedTask, seed: int, count: int) -> Iterator[str]:
    """Three lines for each of the seed's first training rows, or of a held-out task's first test rows."""
    split, rows, all_cuts, prompter = "test", task.test, task.test_cuts, task.prompter
    if task.train:
        split, rows, all_cuts = "training", task.train[seed], task.train_cuts[seed]
    for row, tokens in zip(range(count), rows.tokens, strict=False):
        prompt = tokens.tolist()
        places = zip(all_cuts[row].tolist(), task.rendering.shown, strict=True)
        cuts = {place: f"{name} is cut here" for place, name in places if place != UNCUT}
        yield f"{task.info.name}, {split} row {row + 1} of {len(rows):,}"
        yield f'  prompt ({len(prompt)} tokens): "{_spelt(prompter, [], prompt, cuts)}"'
        target, is_cut = kind_of(task.info).target(task.info, rows, row, prompter)
        if not target:
            yield f'  class: "{_escaped(rows.names[rows.labels[row]])}"'
            continue
        before = prompt if prompter.answer_continues else []
        cuts = {len(target) - 1: "cut by max_new_tokens"} if is_cut else {}
        yield f'  target ({len(target)} tokens): "{_spelt(prompter, before, target, cuts)}"'


def _spelt(prompter: PromptTokenizer, before: list[int], ids: Sequence[int], cuts: Mapping[int, str]) -> str:
    """Decodes tokens for display, and marks special ones. `cuts` maps positions to remarks to insert."""
    special = prompter.special_tokens

    def decoded(count: int) -> str:
        # Always decode from the start, since a token's text depends on what precedes it.
        return prompter.tokenizer.decode([*before, *ids[:count]], clean_up_tokenization_spaces=False)

    whole = decoded(len(ids))

    def characters(count: int) -> int:
        return shared_length(decoded(count), whole)

    shown, done = "", characters(0)
    for place in sorted({*cuts, *(place for place, each in enumerate(ids) if each in special)}):
        shown += _escaped(whole[done : characters(place)])
        done = characters(place)
        if place in cuts:
            shown += f"«{_escaped(cuts[place])}»"
        if place < len(ids) and ids[place] in special:
            shown += f"«{_escaped(special[ids[place]])}»"
            done = characters(place + 1)
    return shown + _escaped(whole[done:])


def _escaped(text: str) -> str:
    """Escapes control characters, to protect the terminal, and backslashes, to keep escapes unambiguous."""
    return "".join(each if each.isprintable() and each != "\\" else repr(each)[1:-1] for each in text)
