"""Reading-comprehension files, which hold many questions under one passage, as a row for each question."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from mocl_dist.data.columns import cell_values, is_nested, table_of

Record = dict[str, Any]
# The columns in which SQuAD's articles, paragraphs and questions, or MultiRC's passages, may lie.
HOLDERS = ("data", "paragraphs", "qas", "passage")
PROBE_ROWS = 16


def question_rows(record: Record) -> list[Record]:
    """The rows that a record stands for. A record of any other layout is one row."""
    if record.keys().isdisjoint(HOLDERS):
        return [record]
    article = record.get("data")
    if isinstance(article, dict) and _objects(article.get("paragraphs"), "qas"):  # as pandas reads the file
        record = record | {"data": [article]}
    for holder, key in (("data", "paragraphs"), ("paragraphs", "qas"), ("qas", None)):
        if (items := _objects(record.get(holder), key)) is not None:
            shared = {name: value for name, value in record.items() if name != holder}
            return [row for item in items for row in question_rows(shared | item)]
    passage = record.get("passage")
    if isinstance(passage, dict) and (questions := _objects(passage.get("questions"), "answers")):  # MultiRC
        return [
            {"paragraph": passage.get("text"), "question": question.get("question")}
            | {"answer" if name == "text" else name: value for name, value in answer.items()}
            for question in questions
            for answer in _objects(question["answers"], None) or ()
        ]
    return [record]


def question_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Applies `question_rows` to the batches of a source that is a table."""
    for batch in batches:
        has_holder = any(field.name in HOLDERS and is_nested(field) for field in batch.schema)
        if not has_holder or all(question_rows(each) == [each] for each in _records(batch[:PROBE_ROWS])):
            yield batch
            continue
        rows = [row for record in _records(batch) for row in question_rows(record)]
        names = dict.fromkeys(name for row in rows for name in row)
        yield from table_of((name, [row.get(name) for row in rows]) for name in names).to_batches()


def _records(batch: pa.RecordBatch) -> list[Record]:
    columns = [
        cell_values(batch, field.name) if is_nested(field) else values.to_pylist()
        for field, values in zip(batch.schema, batch.columns, strict=True)
    ]
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _objects(value: Any, key: str | None) -> list[Record] | None:
    """The value if it is a list of objects, or None. With `key`, it needs items, and each must have it."""
    if not isinstance(value, list) or (key and not value):
        return None
    return value if all(isinstance(item, dict) and (key is None or key in item) for item in value) else None
