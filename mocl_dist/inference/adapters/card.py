"""An adapter's model card: the code that loads it, and the exact prompt of each task."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from mocl_dist.backbones.sources.identity import ModelId, load_tokenizer
from mocl_dist.data.rendering import Rendering
from mocl_dist.inference.adapters.hosts import CLASSIFIER, ENCODER, HEAD_FILE, Host, host_of
from mocl_dist.inference.earlier_prompts import prompt_as_trained, tokenize_as_trained
from mocl_dist.inference.exports import Export, ExportedTask, as_markdown

_CARD = """\
---
library_name: peft
{base_model}---

# A LoRA adapter for {model}

It was trained with mocl_dist, in {origin}.
The tasks were learnt in the order {order}.

```python
{loading}
```

{tasks}
"""
_TASK = """\
## {name}

```python
{code}
```

{notes}"""
_POOLED = {
    "mean": "last_hidden_state[0].mean(0)",
    "cls": "last_hidden_state[0, 0]",
    "pooler": "pooler_output[0]",
}
_DTYPES = {"bf16": "bfloat16", "fp32": "float32"}
_KEPT = {"end": "beginning", "start": "end", "middle": "two ends"}
_SCORING = {
    "rank": "The sweep decoded greedily among these answers only, each followed by the end token.",
    "likelihood": "The sweep chose the most probable of these answers, each followed by the end token.",
    "generate": "The sweep decoded greedily, and counted any other output than these answers as wrong.",
}
# A model's own generation_config.json may ask for sampling, beams or a penalty.
_GREEDY = "greedy = dict(do_sample=False, num_beams=1, repetition_penalty=1.0, no_repeat_ngram_size=0)"
_MARK = "MOCLDISTFIELD{}X"  # stands for a field's text while a prompt is rendered
_UNCUT = 10**6  # a length in tokens at which that prompt is not truncated


@dataclass(frozen=True)
class _Prompt:
    template: str  # a Python format string
    columns: dict[str, str]  # the column that fills each of its names
    ids: list[int]  # the tokens of a sample row
    loses_end_token: bool  # the tokenizer appends an end token, which the model did not read


def model_card(export: Export, tasks: Sequence[ExportedTask], model: ModelId) -> str:
    """The README of an adapter that answers `tasks`."""
    host, tokenizer = host_of(model), load_tokenizer(model)
    return _CARD.format(
        base_model=f"base_model: {model.model}\n" if model.revision else "",  # the hub refuses a folder here
        model=as_markdown(model.model),
        origin=as_markdown(export.origin),
        order=as_markdown(", ".join(task.config.task.name for task in export.tasks)),
        loading="\n".join(_loading(model, host, tasks[0])),
        tasks="\n\n".join(_section(task, model, host, tokenizer) for task in tasks),
    )


def _loading(model: ModelId, host: Host, task: ExportedTask) -> list[str]:
    source = repr(model.model) + (f", revision={model.revision!r}" if model.revision else "")
    options = f"dtype={_DTYPES[model.precision]!r}"
    if host == CLASSIFIER:
        options += f", num_labels={len(task.config.task.classes)}"
    lines = [
        "from peft import PeftModel",
        *(["from safetensors.torch import load_file"] if host == ENCODER else []),
        f"from transformers import {host.auto_class}, AutoTokenizer",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({source})",
        f"backbone = {host.auto_class}.from_pretrained({source}, {options})",
        "model = PeftModel.from_pretrained(backbone, 'THIS_FOLDER')",
    ]
    if host == ENCODER:
        lines.append(f"head = load_file('THIS_FOLDER/{HEAD_FILE}')")
    if model.generates:
        lines.append(_GREEDY)
    return lines


def _section(task: ExportedTask, model: ModelId, host: Host, tokenizer: Any) -> str:
    # The user's text enters the code only through `repr`, which keeps it on one line, and so in its block.
    info, prompt = task.config.task, _prompt(task.rendering, model, tokenizer)
    row = ", ".join(f"{name}={f'the column {column}'!r}" for name, column in prompt.columns.items())
    special = ", add_special_tokens=False" if task.rendering.chat_template else ""
    lines = [f"prompt = {prompt.template!r}"]
    if not model.generates:
        lines.append(f"classes = {list(info.classes)!r}")
    elif info.classes:
        lines.append(f"answers = {_answers(task, prompt, model, tokenizer)!r}")
    lines.append(f"inputs = tokenizer(prompt.format({row}){special}, return_tensors='pt')")
    if prompt.loses_end_token:
        lines.append("inputs = {name: each[:, :-1] for name, each in inputs.items()}  # drop the end token")
    if model.generates:
        limits = f"max_new_tokens={info.longest_answer}, eos_token_id=tokenizer.eos_token_id"
        lines.append(f"output = model.generate(**inputs, **greedy, {limits})")
    elif host == CLASSIFIER:
        lines.append("logits = model(**inputs).logits[0]")
    else:
        lines.append(f"pooled = model(**inputs).{_POOLED[str(model.pooling)]}")
        lines.append("logits = head['weight'] @ pooled.float() + head['bias']")
    return _TASK.format(
        name=as_markdown(info.name), code="\n".join(lines), notes="\n".join(_notes(task, model))
    )


def _notes(task: ExportedTask, model: ModelId) -> list[str]:
    rendering = task.rendering
    notes = ["Strip the white space from both ends of each field."]
    if rendering.template is None and len(rendering.fields) > 1:
        notes.append("Leave out a field that is empty, with its name and the space that separates it.")
    if rendering.keeps_endings and model.family == "decoder" and not rendering.chat_template:
        notes.append("Keep the line breaks that end a row, though, up to four.")
    notes.append(
        f"In training, a prompt had at most {model.max_length} tokens, and a field that was too long kept "
        f"its {_KEPT[rendering.truncate]}."
    )
    if model.generates and task.config.task.classes:
        notes.append(_SCORING[task.config.scoring])
    return notes


def _prompt(rendering: Rendering, model: ModelId, tokenizer: Any) -> _Prompt:
    """Renders a row of marks with the code that rendered the training rows, so that the two cannot differ."""
    marks = {name: _MARK.format(number) for number, name in enumerate(rendering.fields)}
    row = pa.table({mark: [mark] for mark in marks.values()})
    marked = replace(rendering, fields=marks)
    text = prompt_as_trained(marked.render(row)[0].as_py(), marked, tokenizer, _UNCUT, model.family)
    (ids,) = tokenize_as_trained(row, marked, tokenizer, _UNCUT, model.family)
    template = text.replace("{", "{{").replace("}", "}}")
    columns: dict[str, str] = {}
    for field in dict.fromkeys(rendering.shown):
        name = re.sub(r"\W", "_", field)
        if not name.isidentifier() or keyword.iskeyword(name) or name in columns:
            name = f"field_{len(columns) + 1}"
        template, columns[name] = template.replace(marks[field], f"{{{name}}}"), rendering.fields[field]
    plain = tokenizer(text, add_special_tokens=not rendering.chat_template)["input_ids"]
    return _Prompt(template, columns, ids.tolist(), plain == [*ids, tokenizer.eos_token_id])


def _answers(task: ExportedTask, prompt: _Prompt, model: ModelId, tokenizer: Any) -> dict[str, str]:
    """What the model writes for each class, with any space that separates it from the prompt."""
    info = task.config.task
    if model.family != "decoder":
        return dict(zip(info.classes, info.words, strict=True))

    def decoded(ids: Sequence[int]) -> str:
        # After the prompt, since some tokenizers drop the space before a text's first word.
        return tokenizer.decode([*prompt.ids, *ids], clean_up_tokenization_spaces=False)

    answers = (decoded(ids[:-1]).removeprefix(decoded([])) for ids in info.label_tokens)
    return dict(zip(info.classes, answers, strict=True))
