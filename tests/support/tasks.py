"""Three small keyword tasks, and a sweep file over them."""

import csv
import random

import yaml

KEYWORDS = {
    "animals": {"cat": "cat", "dog": "dog", "bird": "bird"},
    "colours": {"red": "red", "green": "green", "blue": "blue"},
    "moods": {"good": "happy", "bad": "sad"},
}
FILLERS = {
    "animals": ["the", "a", "an", "my", "this"],
    "colours": ["rain", "sun", "weather", "travel", "world"],
    "moods": ["film", "music", "very", "was", "it"],
}


def write_task(path, name, per_class, seed=0):
    """Each text holds its class's keyword among words that only its task uses."""
    draws = random.Random(f"{name} {seed}")
    rows = []
    for label, keyword in KEYWORDS[name].items():
        for _ in range(per_class):
            words = [keyword, keyword, *draws.choices(FILLERS[name], k=draws.randint(3, 7))]
            draws.shuffle(words)
            rows.append((" ".join(words), label))
    draws.shuffle(rows)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def write_sweep(folder, model, **fields):
    tasks = {}
    for name in KEYWORDS:
        write_task(folder / f"{name}.csv", name, 16)
        write_task(folder / f"{name}_test.csv", name, 10, seed=1)
        tasks[name] = {"train": f"{name}.csv", "test": f"{name}_test.csv"}
    sweep = {
        "name": "tiny",
        "backbone": {"model": str(model), "max_length": 16},
        "tasks": tasks,
        "data": {"train_per_class": 8, "validation_per_class": 6},
        "params": {"lr": 0.05, "prefix_length": 4, "epochs": 4, "patience": 4},
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(sweep | fields, sort_keys=False))
    return folder / "tiny.yaml"
