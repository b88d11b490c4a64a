"""Sizes past which input is refused. `docs/data.md` states them."""

MAX_ROWS = 10_000_000  # of a task's source; prediction streams any number
MAX_COLUMNS = 2_000
MAX_CLASSES = 5_000
MAX_LABEL_CHARACTERS = 500
MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 10_000_000
MAX_JSON_CHARACTERS = 500_000_000  # of a JSON array, which cannot be streamed
