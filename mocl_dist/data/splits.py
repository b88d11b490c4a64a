"""Which rows go to test, validation and training. Rows are positions, and classes are numbers."""

import hashlib
from dataclasses import dataclass

import numpy as np

from mocl_dist.spec import DataSpec


@dataclass(frozen=True)
class SplitSizes:
    """How many rows of each class go into each split."""

    train: np.ndarray
    validation: np.ndarray
    train_is_short: np.ndarray  # bool: fewer than were asked for
    validation_is_short: np.ndarray


def random_keys(rows: int, task: str, purpose: str, seed: int = 0) -> np.ndarray:
    """A random number for each row. A sample takes the lowest, so a larger one contains a smaller one."""
    entropy = hashlib.sha256(f"{purpose}/{seed}/{task}".encode()).digest()
    return np.random.default_rng(int.from_bytes(entropy)).random(rows)


def by_class(order: np.ndarray, labels: np.ndarray, classes: int = 0) -> list[np.ndarray]:
    """The rows in `order`, split by class, each part still in that order."""
    counts = np.bincount(labels[order], minlength=classes)
    return np.split(order[np.argsort(labels[order], kind="stable")], np.cumsum(counts)[:-1])


def hold_out(labels: np.ndarray, duplicate_of: np.ndarray, share: float, task: str) -> np.ndarray:
    """A mask of about `share` of each class. `duplicate_of` is each row's first row with that text."""
    sizes = np.bincount(duplicate_of, minlength=len(duplicate_of))
    order = np.argsort(random_keys(len(duplicate_of), task, "hold out"))
    counts = np.bincount(labels)
    held = np.zeros(len(duplicate_of), bool)
    for count, texts in zip(counts, by_class(order[sizes[order] > 0], labels, len(counts)), strict=True):
        # leave one row for training and one for validation
        quota = min(max(round(share * count), 1), count - 2)
        if quota > 0 and len(texts) > 1:
            texts = texts[sizes[texts] <= max(quota, sizes[texts].min())]
            held[texts[np.cumsum(sizes[texts]) - sizes[texts] < quota]] = True
    return held[duplicate_of]


def plan_sizes(counts: np.ndarray, file_counts: np.ndarray, data: DataSpec, validate: bool) -> SplitSizes:
    """Decides how many rows of each class go to training and to validation.

    `counts` are the rows left to draw from, and `file_counts` those before the test rows were held out.
    """
    asked_validation = np.zeros_like(counts)
    if validate and data.validation_per_class:
        asked_validation += min(data.validation_per_class, 2**62)
    elif validate and data.validation_share:
        asked_validation += np.maximum(np.rint(data.validation_share * file_counts).astype(int), 1)
    asked_train = _asked_train(counts, data)
    if asked_train is None:  # with no cap, training takes the rest, as long as that is most of the class
        fits = 2 * asked_validation <= counts if data.validation_per_class else asked_validation < counts
        asked_train = np.where(fits, counts - asked_validation, counts)
        train_is_short = np.zeros(len(counts), bool)
    else:
        train_is_short = np.ones(len(counts), bool)
    reserved = np.where(counts > 1, np.minimum(asked_validation, np.maximum(counts // 10, 1)), 0)
    train = np.minimum(asked_train, counts - reserved)
    validation = np.minimum(asked_validation, counts - train)
    return SplitSizes(
        train, validation, train_is_short & (train < asked_train), validation < asked_validation
    )


def _asked_train(counts: np.ndarray, data: DataSpec) -> np.ndarray | None:
    per_class = np.full(len(counts), min(data.train_per_class, 2**40)) if data.train_per_class else None
    weights = counts if per_class is None else np.minimum(counts, per_class)
    if data.train_rows is None or (per_class is not None and weights.sum() <= data.train_rows):
        return per_class
    # A row for each class, and the rest in proportion.
    spare = np.maximum(weights - 1, 0)
    edges = np.rint(np.cumsum(spare) / max(spare.sum(), 1) * min(data.train_rows - len(counts), 2**40))
    return 1 + np.diff(edges, prepend=0).astype(int)


def draw(
    labels: np.ndarray, duplicate_of: np.ndarray, sizes: SplitSizes, task: str, seed: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The training rows, and each class's validation rows in the order drawn."""
    keys = random_keys(len(labels), task, "train", seed)
    # Validation draws from the other end, so that its size seldom changes the training rows. It takes
    # repeated texts last and together, so that it does not hold what training has seen.
    is_repeated = np.bincount(duplicate_of)[duplicate_of] > 1
    candidates = by_class(np.lexsort((-keys[duplicate_of], is_repeated)), labels, len(sizes.train))
    is_free = np.ones(len(labels), bool)
    validation = []
    for rows, size in zip(candidates, sizes.validation, strict=True):
        chosen = rows[:size]
        is_free[chosen] = False
        whole = chosen[duplicate_of[chosen] != duplicate_of[rows[size]]] if size < len(rows) else chosen
        validation.append(whole if len(whole) else chosen)
    order = np.argsort(keys)
    free = by_class(order[is_free[order]], labels, len(sizes.train))
    train = [rows[:size] for rows, size in zip(free, sizes.train, strict=True)]
    return np.sort(np.concatenate(train)), validation
