"""A sweep's `sweep.json` and its tables."""

from typing import Any

import pyarrow as pa

from mocl_dist.migrations.parameters import upgraded_params

# Every sweep has these tables. One that lacks a later table reads as having no rows in it.
FIRST_TABLES = {
    *("scores", "predictions", "trials", "stages", "runs"),
    *("epochs", "weights", "routes", "importances", "failures"),
}

# The first release had these methods, and did not store their traits.
_FIRST_TRAITS = {
    "mocl": {"routers": ["known", "blend", "key", "gaussian"], "weighs": True},
    "per_task": {"chained": False},
    "sequential": {"forgets": True, "overwrites": True},
    "progprompt": {},
    "epi": {"routers": ["gaussian"], "chained": False},
}

# What a column that was added later holds in an older table, if not null.
_EARLIER_VALUES = {"evaluation": "learnt"}


def upgraded_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    # Earlier releases recorded this only in the wording of the differences.
    row_counts_differ = any(" rows, not " in each for each in fields.get("differences", []))
    spec = fields["spec"] | {"params": upgraded_params(fields["spec"]["params"])}
    return {"methods": _FIRST_TRAITS, "row_counts_differ": row_counts_differ} | fields | {"spec": spec}


def upgraded_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Puts today's columns first, and fills in those added since the table was written."""
    for column in schema:
        if column.name not in table.column_names:
            value = pa.scalar(_EARLIER_VALUES.get(column.name), column.type)
            table = table.append_column(column, pa.repeat(value, len(table)))
    return table.select([*dict.fromkeys([*schema.names, *table.column_names])])
