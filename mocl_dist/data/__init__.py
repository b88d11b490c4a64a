"""Files or the hub, to checked Arrow tables, to tokenized splits."""
