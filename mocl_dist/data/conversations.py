"""Splits a conversation, in the `messages` or the ShareGPT layout, into a prompt and its answer."""

from typing import Any, NamedTuple

from mocl_dist.errors import InputError

PROMPT_PARTS = ("system", "history", "user")
PARTS = (*PROMPT_PARTS, "assistant")
_MESSAGE_KEYS = (("role", "content"), ("from", "value"))
_ROLES = {
    "developer": "system",
    "human": "user",
    "prompter": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "bot", "chatbot", "ai"), "assistant"),
}


class Message(NamedTuple):
    role: str
    content: Any


def messages_of(value: Any) -> list[Message] | None:
    """The messages of a conversation, or None for any other value."""
    for role, content in _MESSAGE_KEYS:
        if isinstance(value, list) and all(isinstance(each, dict) and role in each for each in value):
            pairs = [(each[role], each.get(content)) for each in value]
        elif isinstance(value, dict) and all(isinstance(value.get(key), list) for key in (role, content)):
            pairs = list(zip(value[role], value[content], strict=False))  # as older hub data sets store them
        else:
            continue
        messages = [Message(_role(speaker), said) for speaker, said in pairs]
        if any(each.role in PARTS and each.content is not None for each in messages):
            return messages
    return None


def parts_of(messages: list[Message]) -> dict[str, str]:
    """The text of each of `PARTS`.

    `assistant` is the last message, if the assistant wrote it. `user` is the user's last message, with any
    tool results after it. `history` is the turns before that, and `system` is the system messages.
    """
    turns = [each for each in messages if each.role != "system"]
    answer = _text(turns.pop()) if turns and turns[-1].role == "assistant" else ""
    roles = [each.role for each in turns]
    # Some files give the user another name, such as "customer".
    user = "user" if "user" in roles else next((role for role in roles if role != "assistant"), None)
    asked = max((number for number, role in enumerate(roles) if role == user), default=None)
    return {
        "system": "\n".join(_text(each) for each in messages if each.role == "system").strip(),
        "history": _transcript(turns[:asked]),
        "user": "" if asked is None else f"{_text(turns[asked])}\n{_transcript(turns[asked + 1 :])}".strip(),
        "assistant": answer,
    }


def _role(speaker: Any) -> str:
    name = str(speaker).strip().lower()
    return _ROLES.get(name, name)


def _transcript(turns: list[Message]) -> str:
    return "\n".join(f"{each.role}: {text}" for each in turns if (text := _text(each)))


def _text(message: Message) -> str:
    """A message's text. Its content is a string, or a list such as [{"type": "text", "text": "..."}]."""
    texts = []
    for piece in message.content if isinstance(message.content, list) else [message.content]:
        text = piece.get("text") if isinstance(piece, dict) else piece
        if isinstance(piece, dict) and not isinstance(text, str):
            raise InputError(f"a message holds something other than text, {piece!s:.60}; delete those rows")
        if text is not None:
            texts.append(str(text).strip())
    return "\n".join(texts)
