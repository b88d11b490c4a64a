"""Hashes: of bytes, and of the values that decide a result."""

import hashlib
import json
from dataclasses import MISSING, Field, fields
from typing import Any

# Never change this: stage keys, study names, search seeds and the digests of exports all depend on it.
_SALT = 1


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(value: Any) -> str:
    """Hashes plain values, and dataclasses of them, into a key.

    A field declared with `metadata={"added": True}` is left out while it equals its default, so that a
    dataclass can grow without changing the keys that are already stored. A field that was renamed gives its
    stored name as `metadata={"alias": NAME}`.
    """
    text = json.dumps([_SALT, value], sort_keys=True, default=_hashed_fields, allow_nan=False)
    return checksum(text.encode())[:32]


def _hashed_fields(instance: Any) -> dict[str, Any]:
    return {
        field.metadata.get("alias", field.name): getattr(instance, field.name)
        for field in fields(instance)
        if not (field.metadata.get("added") and getattr(instance, field.name) == _default(field))
    }


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
