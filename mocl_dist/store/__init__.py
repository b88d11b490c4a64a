"""Stores results as files, on any `pyarrow.fs` filesystem."""

from mocl_dist.store.entries import Record, Store
from mocl_dist.store.folder import Folder
from mocl_dist.store.keys import checksum, digest

__all__ = ["Folder", "Record", "Store", "checksum", "digest"]
