"""DeepSpeed is installed on Linux only."""

from importlib.util import find_spec

import pytest


def skip_without(engine):
    """It does not import DeepSpeed, which settles its device at that moment."""
    if not find_spec(engine):
        pytest.skip(f"{engine} is not installed")
