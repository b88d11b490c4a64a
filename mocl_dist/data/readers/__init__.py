"""Reads data files as batches of Arrow rows. `files.read_batches` chooses the reader."""
