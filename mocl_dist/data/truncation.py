"""Truncates a prompt to fit. The longest field is shortened first, and the template never is."""

from dataclasses import dataclass, field

import numpy as np

from mocl_dist.data.tokenizing import Encoded, Span, TextTokenizer
from mocl_dist.errors import InputError
from mocl_dist.spec.tasks import Truncate

# longer text is dropped unread, so that a whole book is not tokenized for its first page
MAX_CHARACTERS_A_TOKEN = 100


@dataclass
class Prompt:
    text: str
    spans: list[Span]  # where each field starts and ends
    cuts: dict[int, int] = field(default_factory=dict)  # {field: its characters before the cut}

    def remove(self, number: int, start: int, end: int) -> None:
        """Takes some characters out of a field. A field has one cut, so an earlier one is widened."""
        first, last = self.spans[number]
        if number in self.cuts:
            start, end = min(start, first + self.cuts[number]), max(end, first + self.cuts[number])
        # As when it was read, a field neither starts nor ends in white space.
        if start == first:
            end = last - len(self.text[end:last].lstrip())
        if end == last:
            start = first + len(self.text[first:start].rstrip())
        removed = end - start
        self.text = self.text[:start] + self.text[end:]
        later = [(a - removed, b - removed) for a, b in self.spans[number + 1 :]]
        self.spans = [*self.spans[:number], (first, last - removed), *later]
        self.cuts[number] = start - first


class Truncator:
    def __init__(self, tokenizer: TextTokenizer, part: Truncate, max_length: int, room: int) -> None:
        """`room` is what the special tokens around every prompt leave of `max_length`."""
        self._tokenizer, self._part, self._max_length, self._room = tokenizer, part, max_length, room

    def drop_the_unreachable(self, prompt: Prompt) -> None:
        """Before tokenizing, cuts what lies far beyond any token that could be kept."""
        limit = self._max_length * MAX_CHARACTERS_A_TOKEN
        for number in range(len(prompt.spans)):
            start, end = prompt.spans[number]
            if end - start > limit:
                head = self._head(limit)
                prompt.remove(number, start + head, end - (limit - head))

    def fit(self, prompt: Prompt, encoded: Encoded) -> tuple[list[int], dict[int, int]]:
        """Returns the tokens that fit, and for each truncated field, how many of them precede its cut."""
        if len(encoded.ids) <= self._room and not prompt.cuts:
            return encoded.ids, {}
        # A field's first token may include the end of the template, such as its space. So to remove a field's
        # start or middle, we cut the text and tokenize it again.
        while self._part != "end" and len(encoded.ids) > self._room:
            self._cut_text(prompt, encoded)
            (encoded,) = self._tokenizer.encode([prompt.text], [prompt.spans])
        offsets = encoded.find_offsets()
        firsts, lengths, kept = self._share_room(prompt, offsets)
        is_kept = np.ones(len(offsets), bool)
        cuts = {
            number: _tokens_before(offsets, prompt.spans[number][0] + place)
            for number, place in prompt.cuts.items()
        }
        for number in np.flatnonzero(kept < lengths).tolist():
            cuts[number] = firsts[number] + kept[number]
            is_kept[cuts[number] : firsts[number] + lengths[number]] = False
        ids = np.array(encoded.ids, int)[is_kept].tolist()
        return ids, {number: int(is_kept[:place].sum()) for number, place in cuts.items()}

    def _cut_text(self, prompt: Prompt, encoded: Encoded) -> None:
        offsets = encoded.find_offsets()
        firsts, lengths, kept = self._share_room(prompt, offsets)
        for number in reversed(np.flatnonzero(kept < lengths).tolist()):  # so that the offsets stay valid
            first, last = prompt.spans[number]
            head = self._head(kept[number])
            gone = firsts[number] + head + np.arange(lengths[number] - kept[number])
            # Several tokens can share a character, and an offset can leave out the space before a word.
            start = min(offsets[gone[0] - 1, 1], offsets[gone[0], 0]) if head else first
            start = min(max(start, first), last - 1)
            prompt.remove(number, int(start), int(max(offsets[gone[-1], 1], start + 1)))

    def _head(self, kept: int) -> int:
        """How many of a field's `kept` tokens or characters come before its cut."""
        return {"end": kept, "start": 0, "middle": (kept + 1) // 2}[self._part]

    def _share_room(self, prompt: Prompt, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each field: its first token, how many it has, and how many it may keep."""
        firsts, ends = np.array([[_tokens_before(offsets, edge) for edge in span] for span in prompt.spans]).T
        lengths, excess = ends - firsts, max(len(offsets) - self._room, 0)
        # Drop the tokens that are furthest from their field's start first. Every field keeps at least one.
        depths = np.concatenate([np.arange(length) for length in lengths])
        if np.count_nonzero(depths) < excess:
            raise InputError(
                f"max_length {self._max_length} leaves no room for the text beside the template "
                "and field names; raise backbone.max_length, or shorten them"
            )
        fields = np.repeat(np.arange(len(lengths)), lengths)
        staying = np.argsort(depths, kind="stable")[: len(depths) - excess]
        return firsts, lengths, np.bincount(fields[staying], minlength=len(lengths))


def _tokens_before(offsets: np.ndarray, place: int) -> int:
    """Counts the tokens that end at or before a character position."""
    return int(np.count_nonzero(offsets[:, 1] <= place))
