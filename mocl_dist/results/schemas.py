"""The tables of a sweep. Columns are a public interface: add, never rename or remove."""

import pyarrow as pa

TEXT, COUNT, NUMBER, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

# `config` is "given" or "tuned", and `order` counts from 1.
_RUN = {"method": TEXT, "config": TEXT, "order": COUNT, "seed": COUNT}
# The parameters of another kind of module are null. A method's own parameters add further columns.
_PARAMS = {
    "module": TEXT,
    "lr": NUMBER,
    "prefix_length": COUNT,
    "rank": COUNT,
    "prune_threshold": NUMBER,
    "batch_size": COUNT,
    "patience": COUNT,
    "max_epochs": COUNT,
}
_LINE = dict.fromkeys(("variant", "method", "config", "router"), TEXT)
_LORA = {"alpha": NUMBER, "dropout": NUMBER, "projections": TEXT}
_PREDICTION = {
    "task": TEXT,
    "router": TEXT,
    "row": COUNT,
    "label": TEXT,
    "prediction": TEXT,
    "routed_task": TEXT,
    "confidence": NUMBER,
    "score": NUMBER,  # the row's own score, if the metric is a mean over rows
}

_COLUMNS = {
    # Router "known" has a row for every task learnt so far at every `after`. By default the others have rows
    # only after the last task, with the task's own metric, "strict" and "routing". Values run from 0 to 1.
    "scores": _RUN
    | {"after": COUNT, "task": TEXT, "router": TEXT, "metric": TEXT, "value": NUMBER, "rows": COUNT},
    "predictions": _RUN | _PREDICTION,
    # For a method that forgets: each task's predictions just after it was learnt, and when it scored best.
    # It also has the predictions of the scores that `evaluate` adds before the last task.
    "earlier_predictions": _RUN | {"after": COUNT} | _PREDICTION,
    # A row for each finished trial and task. Trial 0 holds the file's own parameters. Under `joint`,
    # `value` is the trial's mean on every row, and `task_value` the task's own score if it was reached.
    "trials": {"study": TEXT, "method": TEXT, "trial": COUNT, "task": TEXT}
    | _PARAMS
    | {
        "value": NUMBER,
        "task_value": NUMBER,
        "state": TEXT,
        "winner": FLAG,
        "epochs": COUNT,  # over all the search's seeds
        "seconds": NUMBER,
        "cause": TEXT,  # why it failed
    }
    | _LORA,
    # Every distinct stored stage that the final runs or the trials use.
    "stages": {"stage": TEXT, "parent": TEXT, "task": TEXT, "seed": COUNT}
    | _PARAMS
    | {
        "epochs": COUNT,
        "best_epoch": COUNT,
        "validation": NUMBER,
        "seconds": NUMBER,
        "engine": TEXT,
        "device": TEXT,
        "memory_setting": TEXT,
        "peak_memory_bytes": COUNT,
        "kept": FLAG,  # false when the module was pruned
        "module_weight": NUMBER,  # what `prune_threshold` is compared with
        "parameters": COUNT,  # the number in the module, or 0 when it was pruned
    }
    | _LORA,
    # The stage that each final run used for its task number `after`.
    "runs": _RUN | {"after": COUNT, "task": TEXT, "stage": TEXT, "checksum": TEXT},
    # A final run's stage has null `study` and `trial`; join it with `runs`. Epochs count from 1.
    "epochs": {
        "stage": TEXT,
        "study": TEXT,
        "trial": COUNT,
        "task": TEXT,
        "seed": COUNT,
        "epoch": COUNT,
        "loss": NUMBER,
        "validation": NUMBER,  # null when scoring ended early, since the epoch could not be the best
        "seconds": NUMBER,
        "validation_rows": COUNT,  # how many rows were scored
    },
    # The mean weight that `task`'s test rows give to the module of task `module`, with the task known.
    "weights": _RUN | {"task": TEXT, "module": TEXT, "weight": NUMBER},
    "routes": _RUN | {"router": TEXT, "task": TEXT, "routed_task": TEXT, "rows": COUNT},
    # What a router with a `fit` of its own keeps of each task. `entry` is its key in the store.
    "fits": _RUN | {"router": TEXT, "task": TEXT, "entry": TEXT, "code": TEXT, "parameters": COUNT},
    "importances": {"study": TEXT, "method": TEXT, "task": TEXT, "parameter": TEXT, "importance": NUMBER},
    # Work that did not finish. `order` and `seed` are null for a search, whose `config` is "tuned".
    "failures": _RUN | {"task": TEXT, "cause": TEXT},
    # A row for each pair in a ranking, the better line first. `low` and `high` hold for all `pairs` at once.
    "comparisons": _LINE
    | {f"other_{name}": TEXT for name in _LINE}
    | {"metric": TEXT}
    | dict.fromkeys(("difference", "low", "high", "pair_low", "pair_high", "seed_error", "row_error"), NUMBER)
    | {"pairs": COUNT, "verdict": TEXT},
}

# How many numbers a stage keeps beside its module. "statistics" are what the gaussian router reads.
KEPT_BESIDE = ("head", "key", "extra", "state", "statistics")
_LATER = {
    "stages": {f"{group}_parameters": COUNT for group in KEPT_BESIDE},
    # `evaluation` is "learnt", "future" or "held_out".
    **{name: {"evaluation": TEXT} for name in ("scores", "predictions", "earlier_predictions")},
    "comparisons": dict.fromkeys(("degrees", "seeds_needed", "rows_needed"), COUNT)
    | dict.fromkeys(("forgetting_difference", "forgetting_low", "forgetting_high"), NUMBER)
    | {"forgetting_verdict": TEXT},
}

# New columns come last, so that those of earlier releases keep their places.
SCHEMAS = {
    name: pa.schema(columns | {"variant": TEXT} | _LATER.get(name, {})) for name, columns in _COLUMNS.items()
}
