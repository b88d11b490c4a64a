"""Opening what a release stored, and comparing it with what today's code makes of it."""

import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.commands import rows


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_keeps(new_rows, old_rows):
    """Later releases may add columns."""
    assert len(new_rows) == len(old_rows)
    assert [
        {name: new[name] for name in old} for new, old in zip(new_rows, old_rows, strict=True)
    ] == old_rows


def as_released(folder, table, loaded):
    """Without the columns that its file lacks, which today's loader adds as nulls."""
    names = pq.read_schema(folder / "tables" / f"{table}.parquet").names
    return [{name: row[name] for name in names} for row in loaded]


def assert_predicts(found, expected):
    assert found.to_pylist() == [
        row | {"confidence": pytest.approx(row["confidence"], 1e-4)} for row in expected
    ]


def loss_curves(folder):
    """Of the given runs, by variant, method and task."""
    losses = {}
    for row in rows(folder, "epochs", study=None):
        losses.setdefault((row["variant"], row["stage"]), []).append(row["loss"])
    return {
        (row["variant"], row["method"], row["task"]): losses[row["variant"], row["stage"]]
        for row in rows(folder, "runs", config="given")
    }


def assert_same_curves(folder, released):
    """The models have no dropout, so only rounding may differ."""
    assert loss_curves(folder) == {
        run: pytest.approx(losses, rel=1e-3) for run, losses in loss_curves(released).items()
    }
