"""The account of a GPU's memory, with a stand-in for the card."""

from unittest.mock import Mock

import pytest
import torch

from mocl_dist.backbones.execution.usage import GIB, GpuMemory


@pytest.fixture
def card(monkeypatch):
    """A card of 40 GiB, on which tensors hold 6 GiB and once held 7."""
    card = Mock(memory_reserved=lambda _: 6 * GIB, max_memory_reserved=lambda _: 7 * GIB)
    card.get_device_properties.return_value.total_memory = 40 * GIB
    monkeypatch.setattr(torch, "cuda", card)
    return card


def cap_in_gib(card):
    return 40 * card.set_per_process_memory_fraction.call_args.args[0]


def test_graphs_and_tensors_share_one_limit(card):
    account = GpuMemory()
    account.limit(torch.device("cuda", 0), limit_gib=10, gpu_share=1)
    assert cap_in_gib(card) == 10
    account.charge(3 * GIB)
    assert cap_in_gib(card) == 7
    with pytest.raises(torch.OutOfMemoryError):
        account.charge(2 * GIB)
    assert (account.in_graphs, cap_in_gib(card)) == (3 * GIB, 7)
    account.refund(3 * GIB)
    assert cap_in_gib(card) == 10


def test_the_peak_counts_graphs_that_were_dropped_since_it_was_last_taken(card):
    account = GpuMemory()
    account.limit(torch.device("cuda", 0), limit_gib=None, gpu_share=1)
    account.charge(3 * GIB)
    account.refund(2 * GIB)
    assert [account.take_peak() / GIB for _ in range(2)] == [10, 8]
