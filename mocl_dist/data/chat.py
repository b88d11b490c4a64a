"""What a model's chat template puts around a user's turn, and before the answer."""

import re
from dataclasses import dataclass
from typing import Any, Self

from mocl_dist.errors import InputError

# Some chat templates print today's date, which would change every prompt, and so every key, overnight.
FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"
_ROW, _ANSWER = "MOCL_DIST_ROW", "MOCL_DIST_ANSWER"


@dataclass(frozen=True)
class ChatFormat:
    before: str
    after: str
    # What precedes the answer: a space in Llama 2, nothing in Phi-4, or None if the template does not show
    # it.
    answer_lead: str | None

    @classmethod
    def of(cls, tokenizer: Any, family: str) -> Self:
        if family != "decoder" or not tokenizer.chat_template:
            raise InputError(
                "data.chat_template: the backbone is not a decoder-only model with a chat template; "
                "choose an instruction-tuned one, or give the task a `template`"
            )
        question, answer = {"role": "user", "content": _ROW}, {"role": "assistant", "content": _ANSWER}
        try:
            before, after = _render(tokenizer, [question], add_generation_prompt=True).split(_ROW)
        except Exception as error:  # a template may raise anything
            raise InputError(
                f"data.chat_template: the backbone's template cannot show one user's turn ({error}); "
                "give the task a `template` in its place"
            ) from None
        try:
            whole = _render(tokenizer, [question, answer], add_generation_prompt=False)
        except Exception:  # a template may raise anything
            return cls(before, after, None)
        lead = re.search(rf"{_ROW}{re.escape(after)}(\s*){_ANSWER}", whole)
        return cls(before, after, lead[1] if lead and after else None)


def _render(tokenizer: Any, turns: list[dict[str, str]], add_generation_prompt: bool) -> str:
    return tokenizer.apply_chat_template(
        turns,
        chat_template=FIXED_DATE + tokenizer.get_chat_template(),
        tokenize=False,
        add_generation_prompt=add_generation_prompt,
        enable_thinking=False,
    )
