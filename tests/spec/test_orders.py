from collections import Counter
from itertools import permutations

import pytest

from mocl_dist.errors import InputError
from mocl_dist.spec import load_sweep, load_variants


def sweep(names, **fields):
    return {"tasks": {name: {"train": "rows.csv"} for name in names}, "orders": {"random": 3}} | fields


def test_random_orders_are_the_same_everywhere():
    """Each is what `printf order/DRAW/TASK | sha256sum` gives, sorted."""
    assert ["".join(order) for order in load_sweep(sweep("abcde")).orders] == ["dcaeb", "ecdab", "ecdba"]
    assert load_sweep(sweep("edcba", seeds=[7])).orders == load_sweep(sweep("abcde")).orders


def test_more_orders_keep_the_earlier_ones_until_every_order_is_drawn():
    variants = load_variants(sweep("abcd", variants={"orders.random": [1, 5, 24]}))
    one, five, every = (variant.spec.orders for variant in variants)
    assert (one, five) == (every[:1], every[:5])
    assert sorted(map(tuple, every)) == list(permutations("abcd"))


def test_every_task_comes_first_about_equally_often():
    firsts = Counter(order[0] for order in load_sweep(sweep("abcdefgh"), ["orders.random=800"]).orders)
    assert len(firsts) == 8 and all(70 <= count <= 130 for count in firsts.values())  # 100 ± 3.2 deviations


def test_an_override_turns_listed_orders_into_random_ones_and_back():
    assert len(load_sweep("mtl5_t5", ["orders.random=5"]).orders) == 5
    assert load_sweep(sweep("abc"), ["orders=[c, a]"]).orders == [["c", "a"]]
    assert load_sweep(sweep("abc"), ["orders.random=null"]).orders == [["a", "b", "c"]]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("orders.random=7", "command line: orders.random: 3 tasks can be learnt in only 6 orders, not 7"),
        ("orders.random=0", "orders.random: input should be greater than or equal to 1"),
        ("orders.random=1001", "orders.random: input should be less than or equal to 1000"),
        ("orders.randon=2", 'orders.randon: unknown field; did you mean "random"'),
    ],
)
def test_impossible_orders_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        load_sweep(sweep("abc"), [override])
