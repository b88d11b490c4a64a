"""Made-up rows in the layouts of published data sets, each with the task that `init` should write."""

from collections.abc import Callable
from typing import NamedTuple

COLOURS = ("red", "grey", "white", "green", "black", "blue", "brown")
THINGS = ("teapot", "lamp", "ladder", "clock", "blanket", "basket", "rug", "kettle", "shelf", "mirror", "jug")
ROOMS = ("kitchen", "porch", "attic", "cellar", "hall")
NLI = ("entailment", "neutral", "contradiction")


def thing(n):
    return f"{COLOURS[n % 7]} {THINGS[n % 11]}"


def fact(n):
    return f"The {thing(n)} is in the {ROOMS[n % 5]}."


def story(n):
    return " ".join(fact(n + 13 * step) for step in range(4))


def ask(n):
    return f"Where is the {thing(n)}?"


def german(n):
    return f"Ich habe {n} Lampen im Keller."


def tree(n):
    return "(ROOT (S " + " ".join(f"(NN {word})" for word in fact(n).split()) + "))"


def options(n, count=4):
    return [f"the {ROOMS[(n + step) % 5]}" for step in range(count)]


def chat(n, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, turn, strict=True)) for turn in zip(roles, (ask(n), fact(n)), strict=True)]


def mnli(n):
    parses = {f"sentence{k}_binary_parse": f"( ( {fact(n + k)} ) . )" for k in (1, 2)}
    parses |= {f"sentence{k}_parse": tree(n + k) for k in (1, 2)}
    about = {"index": n, "promptID": n // 3, "pairID": f"{n // 3}{NLI[n % 3][0]}", "genre": ROOMS[n % 5]}
    labels = {"label1": NLI[n % 3], "label2": NLI[n // 2 % 3], "gold_label": NLI[n % 3]}
    return about | parses | {"sentence1": fact(n + 1), "sentence2": fact(n + 2)} | labels


def squad(n):
    answers = [{"text": ROOMS[n % 5], "answer_start": n}] if n % 4 else []
    asked = {"question": ask(n), "id": f"5a{n:06x}", "answers": answers, "is_impossible": not answers}
    asked |= {} if answers else {"plausible_answers": [{"text": "hall", "answer_start": 3}]}
    return {"title": THINGS[n % 11], "paragraphs": [{"qas": [asked], "context": story(n)}]}


def alpaca(n):
    row = {"instruction": f"Find {thing(n)}", "input": "" if n % 3 else ROOMS[n % 5], "output": fact(n)}
    return row | {
        "text": "### Instruction: {instruction} ### Input: {input} ### Response: {output}</s>".format(**row)
    }


class Layout(NamedTuple):
    ending: str
    row: Callable[[int], dict | list]  # a list is a row of a file with no header
    text: str  # the columns, or name=column
    answer: str  # "label COLUMN", or the metric and the column of a target
    unsure: str = ""  # what init must say it is unsure of; it must have no doubt about the others


def lettered(path, names="ABCD"):
    return " ".join(f"{name}={path}.{place}" for place, name in enumerate(names))


# fmt: off
LAYOUTS = {
    "cola": Layout(
        "tsv", lambda n: [f"gj0{n % 4}", int(n % 3 > 0), "" if n % 3 else "*", fact(n)],
        "text", "label label", "label label",
    ),
    "sst2": Layout("tsv", lambda n: {"sentence": fact(n), "label": n % 2}, "sentence", "label label"),
    "mrpc": Layout(
        "tsv", lambda n: {"Quality": n % 2, "#1 ID": 700 + n, "#2 ID": 900 - n, "#1 String": fact(n),
            "#2 String": fact(n + 1)},
        "#1~String #2~String", "label Quality", "label Quality",
    ),
    "qqp": Layout(
        "tsv", lambda n: {"id": n, "qid1": 2 * n, "qid2": 2 * n + 1, "question1": ask(n),
            "question2": ask(n + 3), "is_duplicate": n % 2},
        "question1 question2", "label is_duplicate", "label is_duplicate",
    ),
    "stsb": Layout(
        "tsv", lambda n: {"index": n, "genre": ROOMS[n % 2], "filename": f"MSR{ROOMS[n % 3]}",
            "year": f"201{n % 3}test", "old_index": n, "source1": "none", "source2": "none",
            "sentence1": fact(n), "sentence2": fact(n + 1), "score": f"{n % 26 / 5:.3f}"},
        "sentence1 sentence2", "exact_match score", "no regression",
    ),
    "mnli": Layout("tsv", mnli, "sentence1 sentence2", "label gold_label"),
    "snli": Layout(
        "jsonl", lambda n: {"annotator_labels": [NLI[n % 3], NLI[0]], "captionID": f"{n}.jpg#4", **mnli(n)},
        "sentence1 sentence2", "label gold_label",
    ),
    "anli": Layout(
        "jsonl", lambda n: {"uid": f"a{n}-f", "context": story(n), "hypothesis": fact(n),
            "label": "enc"[n % 3], "model_label": "enc"[n % 2], "genre": "wiki",
            "reason": "" if n % 2 else f"It is clear that {fact(n)}"},
        "context hypothesis", "label label",
    ),
    "qnli": Layout(
        "parquet", lambda n: {"question": ask(n), "sentence": fact(n), "label": n % 2, "idx": n},
        "question sentence", "label label",
    ),
    "boolq": Layout(
        "jsonl", lambda n: {"question": ask(n), "title": thing(n), "answer": n % 2 > 0, "passage": story(n)},
        "question passage", "label answer",
    ),
    "copa": Layout(
        "jsonl", lambda n: {"premise": fact(n), "choice1": "It fell.", "choice2": f"A {thing(n)}.",
            "question": ("cause", "effect")[n % 2], "label": n // 2 % 2, "idx": n},
        "premise choice1 choice2 question", "label label",
    ),
    "wic": Layout(
        "jsonl", lambda n: {"word": THINGS[n % 11], "sentence1": fact(n), "sentence2": ask(n), "idx": n,
            "label": n % 2 > 0, "start1": n % 9, "start2": n % 7, "end1": n % 9 + 4, "end2": n % 7 + 4,
            "version": 1.1},
        "word sentence1 sentence2", "label label",
    ),
    "wsc": Layout(
        "jsonl", lambda n: {"text": story(n), "idx": n, "label": n % 2 > 0, "target": {"span2_index": n % 9,
            "span1_index": n % 4, "span1_text": thing(n), "span2_text": "it"}},
        "text span1_text=target.span1_text span2_text=target.span2_text", "label label",
    ),
    "multirc": Layout(
        "jsonl", lambda n: {"idx": n, "version": 1.1, "passage": {"text": story(n),
            "questions": [{"question": ask(n), "idx": n, "answers": [{"text": each, "idx": k,
            "label": int(k == 0)} for k, each in enumerate(options(n))]}]}},
        "paragraph question answer", "label label",
    ),
    "record": Layout(
        "jsonl", lambda n: {"source": "Daily mail", "idx": n, "passage": {"text": story(n),
            "entities": [{"start": 4, "end": 9}, {"start": 20, "end": 24}]},
            "qas": [{"query": f"The {thing(n)} is in @placeholder", "idx": n, "answers": [{"start": 4,
            "end": 9, "text": ROOMS[n % 5]}]}]},
        "passage=passage.text query", "exact_match answers.text",
    ),
    "squad": Layout("json", squad, "context question", "exact_match answers.text"),
    "squad_hub": Layout(
        "parquet", lambda n: {"id": f"5a{n}", "title": THINGS[n % 3], "context": story(n), "question": ask(n),
            "answers": {"text": [thing(n)], "answer_start": [4]}},
        "context question", "exact_match answers.text",
    ),
    "nq_open": Layout(
        "jsonl", lambda n: {"question": ask(n), "answer": [thing(n), THINGS[n % 11]]},
        "question", "exact_match answer",
    ),
    "gsm8k": Layout(
        "jsonl", lambda n: {"question": ask(n), "answer": f"Twice {n} is <<2*{n}={2 * n}>>.\n#### {2 * n}"},
        "question", "exact_match answer",
    ),
    "math": Layout(
        "jsonl", lambda n: {"problem": f"What is {n} + {n}?", "level": f"Level {n % 5}", "type": ROOMS[n % 3],
            "solution": f"Add them to get {2 * n}.", "answer": str(2 * n)},
        "problem", "exact_match answer", "[solution]",
    ),
    "alpaca": Layout("parquet", alpaca, "instruction input", "rouge_l output"),
    "alpaca_zh": Layout(
        "json", lambda n: {"instruction": "翻译" if n % 2 else f"找{n}", "input": thing(n) * (n % 2),
            "output": fact(n)},
        "instruction input", "rouge_l output",
    ),
    "alpaca_no_input": Layout(
        "json", lambda n: {"instruction": ask(n), "input": "", "output": fact(n)},
        "instruction input", "rouge_l output",
    ),
    "dolly": Layout(
        "jsonl", lambda n: {"instruction": ask(n), "context": "" if n % 3 else story(n), "response": fact(n),
            "category": ("open_qa", "closed_qa")[n % 2]},
        "instruction context", "rouge_l response", "[category]",
    ),
    "orca": Layout(
        "parquet", lambda n: {"id": f"niv.{n}", "system_prompt": ("", "Be brief.")[n % 2], "question": ask(n),
            "response": fact(n)},
        "system_prompt question", "rouge_l response",
    ),
    "preferences": Layout(
        "jsonl", lambda n: {"prompt": ask(n), "chosen": fact(n), "rejected": fact(n + 1)},
        "prompt", "rouge_l chosen",
    ),
    "trace_fomc": Layout(
        "json", lambda n: {"prompt": f"{fact(n)}\nA. dovish\nB. hawkish\nC. neutral\nStance:",
            "answer": "ABC"[n % 3]},
        "prompt", "label answer",
    ),
    "trace_numglue": Layout(
        "json", lambda n: {"prompt": f"Solve: {n} + 1", "answer": str(n % 12)},
        "prompt", "exact_match answer",
    ),
    "trace_meetings": Layout(
        "json", lambda n: {"prompt": story(n), "answer": fact(n)},
        "prompt", "rouge_l answer",
    ),
    "superni": Layout(
        "superni", lambda n: {"id": f"task1-{n:x}", "input": thing(n), "output": [fact(n), ask(n)]},
        "definition input", "rouge_l output",
    ),
    "superni_classes": Layout(
        "superni", lambda n: {"id": f"task2-{n:x}", "input": fact(n), "output": [("POS", "NEG")[n % 2]]},
        "definition input", "label output",
    ),
    "wmt": Layout(
        "parquet", lambda n: {"translation": {"de": german(n), "en": fact(n)}},
        "de=translation.de", "rouge_l translation.en", "direction",
    ),
    "opus": Layout(
        "jsonl", lambda n: {"id": str(n), "translation": {"en": fact(n), "fr": ask(n), "de": german(n)}},
        "en=translation.en", "rouge_l translation.fr", "direction",
    ),
    "languages": Layout(
        "csv", lambda n: {"id": n, "English": thing(n), "German": german(n)},
        "English", "rouge_l German", "direction",
    ),
    "tatoeba": Layout("tsv", lambda n: [fact(n), german(n)], "text", "rouge_l target", "the second"),
    "source_target": Layout(
        "csv", lambda n: {"source": thing(n), "target": thing(n).upper()},
        "source", "rouge_l target",
    ),
    "cnn_dailymail": Layout(
        "csv", lambda n: {"article": story(n), "highlights": fact(n), "id": f"{n:040x}"},
        "article", "rouge_l highlights",
    ),
    "xlsum": Layout(
        "jsonl", lambda n: {"id": f"uk-{n}", "url": f"https://example.org/{n}", "title": ask(n),
            "summary": fact(n), "text": story(n)},
        "text", "rouge_l summary",
    ),
    "samsum": Layout(
        "json", lambda n: {"id": str(n), "summary": fact(n), "dialogue": f"Al: {ask(n)}\r\nBo: Here."},
        "dialogue", "rouge_l summary",
    ),
    "mbpp": Layout(
        "jsonl", lambda n: {"text": f"Write a function that adds {n}.", "task_id": n,
            "code": f"def add(x):\n  return x + {n}", "test_list": [f"assert add({k}) == {n + k}"
            for k in (1, 2)]},
        "text", "rouge_l code", "[test_list]",
    ),
    "arc": Layout(
        "parquet", lambda n: {"id": f"Mercury_{n}", "question": ask(n), "answerKey": "ABCD"[n % 4],
            "choices": {"text": options(n), "label": list("ABCD")}},
        f"question {lettered('choices.text')}", "label answerKey",
    ),
    "commonsense_qa": Layout(
        "jsonl", lambda n: {"answerKey": "ABCD"[n % 4], "id": f"{n:x}f", "question": {"stem": ask(n),
            "choices": [{"label": key, "text": each} for key, each in zip("ABCD", options(n), strict=True)]}},
        f"stem=question.stem {lettered('question.choices.text')}", "label answerKey",
    ),
    "mmlu": Layout(
        "parquet", lambda n: {"question": ask(n), "subject": ROOMS[n % 3], "choices": options(n),
            "answer": n % 4},
        f"question {lettered('choices', '0123')}", "label answer",
    ),
    "mmlu_pandas": Layout(
        "csv", lambda n: {"question": ask(n), "choices": str(options(n)), "answer": n % 4},
        f"question {lettered('choices', '0123')}", "label answer",
    ),
    "mmlu_original": Layout(
        "csv", lambda n: [ask(n), *options(n), "ABCD"[n % 4]],
        "text A B C D", "label label",
    ),
    "sums": Layout(
        "csv", lambda n: {"question": f"{n}+1", **{k: n + ord(k) % 4 for k in "ABCD"},
            "answer": "ABCD"[n % 4]},
        "question A B C D", "label answer",
    ),
    "hellaswag": Layout(
        "jsonl", lambda n: {"ind": n, "ctx_a": fact(n), "ctx_b": "then it", "ctx": f"{fact(n)} Then it",
            "split": "train", "split_type": "indomain", "label": n % 4, "endings": options(n),
            "source_id": f"net~v_{n}"},
        f"ctx {lettered('endings', '0123')}", "label label",
    ),
    "piqa": Layout(
        "jsonl", lambda n: {"goal": thing(n), "sol1": options(n)[0], "sol2": options(n)[1], "label": n % 2},
        "goal sol1 sol2", "label label",
    ),
    "winogrande": Layout(
        "jsonl", lambda n: {"qID": f"3Q{n}-1", "sentence": f"{fact(n)} _ is old.", "option1": THINGS[n % 11],
            "option2": ROOMS[n % 5], "answer": str(1 + n % 2)},
        "sentence option1 option2", "label answer",
    ),
    "siqa": Layout(
        "jsonl", lambda n: {"context": fact(n), "question": "Where?", "label": str(1 + n % 3),
            **{f"answer{k}": each for k, each in zip("ABC", options(n), strict=False)}},
        "context question answerA answerB answerC", "label label",
    ),
    "race": Layout(
        "jsonl", lambda n: {"example_id": f"high{n}.txt", "article": story(n), "answer": "ABCD"[n % 4],
            "question": ask(n), "options": options(n)},
        f"article question {lettered('options')}", "label answer",
    ),
    "sciq": Layout(
        "json", lambda n: {"question": ask(n), "distractor1": thing(n + 1), "distractor2": thing(n + 2),
            "correct_answer": thing(n), "support": story(n)},
        "question support", "exact_match correct_answer",
    ),
    "medqa": Layout(
        "jsonl", lambda n: {"question": ask(n), "answer": options(n)[n % 4], "meta_info": f"step{n % 2}",
            "options": dict(zip("ABCD", options(n), strict=True)), "answer_idx": "ABCD"[n % 4]},
        "question A=options.A B=options.B C=options.C D=options.D", "label answer_idx",
    ),
    "aqua": Layout(
        "jsonl", lambda n: {"question": ask(n), "options": options(n), "rationale": story(n),
            "correct": "ABCD"[n % 4]},
        f"question {lettered('options')}", "label correct",
    ),
    "yahoo": Layout(
        "parquet", lambda n: {"id": n, "topic": n % 10, "question_title": ask(n),
            "question_content": "" if n % 2 else story(n), "best_answer": fact(n)},
        "question_title question_content best_answer", "label topic", "[best_answer]",
    ),
    "ag_news": Layout(
        "csv", lambda n: {"Class Index": 1 + n % 4, "Title": thing(n), "Description": story(n)},
        "Title Description", "label Class Index",
    ),
    "label_id": Layout(
        "csv", lambda n: {"label_id": n % 3, "text": fact(n), "label": NLI[n % 3]},
        "text", "label label",
    ),
    "markdown": Layout(
        "jsonl", lambda n: {"instruction": ask(n), "output": f"#### 1. Where\n{fact(n)}"},
        "instruction", "rouge_l output",
    ),
    "fractions": Layout(
        "csv", lambda n: {"input": f"Halve {n - 9}", "output": f"{n - 9}/2"},
        "input", "exact_match output",
    ),
    "setfit": Layout(
        "jsonl", lambda n: {"text": fact(n), "label": n % 3, "label_text": NLI[n % 3]},
        "text", "label label",
    ),
    "stance": Layout(
        "csv", lambda n: {"Tweet": fact(n), "Target": ROOMS[n % 2], "Stance": NLI[n % 3]},
        "Tweet Target", "label Stance",
    ),
    "relations": Layout(
        "jsonl", lambda n: {"sentence": fact(n), "head": THINGS[n % 11], "tail": ROOMS[n % 5],
            "relation": NLI[n % 3]},
        "sentence head tail", "label relation",
    ),
    "aspects": Layout(
        "csv", lambda n: {"text": fact(n // 2), "about": ("price", "looks")[n % 2],
            "polarity": ("good", "bad")[(n + n // 2) % 2]},
        "text about", "label polarity",
    ),
    "operands": Layout(
        "csv", lambda n: {"text": thing(n // 4), "times": 1 + n % 4,
            "output": " ".join([thing(n // 4)] * (1 + n % 4))},
        "text times", "rouge_l output",
    ),
    "styles": Layout(
        "csv", lambda n: {"tone": ("loud", "soft")[n % 2], "input": fact(n), "output": ask(n)},
        "tone input", "rouge_l output", "[tone]",
    ),
    "messages": Layout(
        "jsonl", lambda n: {"prompt": ask(n), "prompt_id": f"{n:x}", "messages": chat(n),
            "category": ROOMS[n % 2]},
        "user=messages.user", "rouge_l messages.assistant",
    ),
    "prompt_completion": Layout(
        "jsonl", lambda n: {"prompt": chat(n)[:1], "completion": chat(n)[1:]},
        "user=prompt.user", "rouge_l completion.assistant",
    ),
    "xnli": Layout(
        "tsv", lambda n: mnli(n) | {"sentence1_tokenized": fact(n + 1).replace(".", " .")},
        "sentence1 sentence2", "label gold_label",
    ),
    "hotpot": Layout(
        "json", lambda n: {"question": ask(n), "answer": thing(n), "context": [[thing(n), [fact(n)]]]},
        "question", "exact_match answer", "does not read [context]",
    ),
    "humaneval": Layout(
        "jsonl", lambda n: {"prompt": f"def f(x):\n  'Add {n} to the number.'",
            "canonical_solution": f"  return x + {n}", "test": f"def check(f):\n  assert f(0) == {n}"},
        "prompt test", "rouge_l canonical_solution", "reads [test]",
    ),
    "sharegpt": Layout(
        "json", lambda n: {"id": f"a_{n}", "system": "Be brief.", "conversations": [turn
            for k in range(1 + n % 2) for turn in chat(n + k, ("from", "value"), ("human", "gpt"))]},
        "system history=conversations.history user=conversations.user", "rouge_l conversations.assistant",
        "several turns",
    ),
    "label_studio": Layout(
        "json", lambda n: {"id": n, "file_upload": "ab"[n % 2], "data": {"text": fact(n)},
            "annotations": [{"id": n, "completed_by": 1 + n % 2,
            "result": [{"value": {"choices": [NLI[n % 3]]}, "from_name": "mood"}]}]},
        "data=data.text", "label annotations.result.value.choices", "[file_upload]",
    ),
}
# fmt: on
