"""Sizes past which input is refused. `docs/data.md` states them."""

# These limits apply to a task's source. Prediction streams a file of any size.
MAX_ROWS = 10_000_000
MAX_SOURCE_BYTES = 5_000_000_000  # unpacked; the presets' largest source has 1.6 GB

MAX_COLUMNS = 2_000
MAX_CLASSES = 5_000
MAX_LABEL_CHARACTERS = 500
MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 10_000_000
# A whole JSON document and a workbook cannot be streamed, so they have limits of their own.
MAX_JSON_CHARACTERS = 500_000_000
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked
