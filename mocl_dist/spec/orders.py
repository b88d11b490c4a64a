"""The orders in which a sweep learns its tasks: those that it lists, or ones drawn at random."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from pydantic import Field

from mocl_dist.errors import counted
from mocl_dist.spec.building import FieldError, build, require_distinct, require_known
from mocl_dist.spec.section import Section

MAX_RANDOM_ORDERS = 1000


class RandomOrders(Section):
    """`orders`, where it is given as a mapping."""

    random: int = Field(ge=1, le=MAX_RANDOM_ORDERS)


def without_random_orders(fields: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """Takes `orders: {random: N}` out of a sweep's fields. Returns the other fields, and N if it is given."""
    if not isinstance(stated := fields.get("orders"), dict):
        return fields, None
    return fields | {"orders": []}, build(RandomOrders, stated, ("orders",)).random if stated else None


def random_orders(tasks: Sequence[str], wanted: int) -> list[list[str]]:
    """Draws distinct orders of the tasks. Asking for more keeps the earlier ones.

    Each draw sorts the tasks by a hash, since a library's random numbers may change with its version.
    """
    if wanted > (possible := math.factorial(len(tasks))):
        raise FieldError(
            ("orders", "random"),
            f"{counted(len(tasks), 'task')} can be learnt in only {counted(possible, 'order')}, "
            f"not {wanted:,}; ask for fewer",
        )
    orders: dict[tuple[str, ...], None] = {}
    draws = count()
    while len(orders) < wanted:
        draw = next(draws)
        ranks = {task: hashlib.sha256(f"order/{draw}/{task}".encode()).digest() for task in tasks}
        orders[tuple(sorted(tasks, key=ranks.__getitem__))] = None
    return [list(order) for order in orders]


def require_valid_orders(orders: Sequence[Sequence[str]], tasks: Mapping[str, object]) -> None:
    for number, order in enumerate(orders):
        require_distinct(order, ("orders", number))
        for task in order:
            require_known(task, tasks, ("orders", number), f'unknown task "{task}"')
    require_distinct([" > ".join(order) for order in orders], ("orders",))
