"""Results as files, on any `pyarrow.fs` filesystem."""

from mocl_dist.store.entries import Record, Store, checksum, digest
from mocl_dist.store.folder import Folder

__all__ = ["Folder", "Record", "Store", "checksum", "digest"]
