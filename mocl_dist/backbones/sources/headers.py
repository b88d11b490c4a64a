"""The names and shapes of a model's tensors, read from the starts of its files."""

import json
import zipfile

from mocl_dist.backbones.sources.files import ModelFiles
from mocl_dist.errors import InputError

Shape = tuple[int, ...]
Shapes = dict[str, Shape]
Misshapen = dict[str, tuple[Shape, Shape]]  # for each name, the stored shape and the expected one
LONGEST_HEADER = 100_000_000  # safetensors' own limit
FIRST_READ = 2**16  # bytes; enough for most headers
PICKLE = b"\x80"  # how `torch.save` began its files before it wrote zip archives
ZIP = b"PK"


def stored_shapes(files: ModelFiles) -> Shapes | None:
    """The shape of each stored tensor, or None for pickled weights, which are checked when they load."""
    names = files.weights()
    starts = {name: _read_start(files, name, FIRST_READ) for name in names}
    if names[0].endswith(".safetensors"):
        return {key: shape for name in names for key, shape in _shapes(files, name, starts[name]).items()}
    for name, start in starts.items():
        if not start.startswith((PICKLE, ZIP)):
            raise _not_weights(files, name, start)
        if start.startswith(ZIP) and name not in files.remote and not zipfile.is_zipfile(files.folder / name):
            raise _cut_short(files, name)
    return None


def _shapes(files: ModelFiles, name: str, start: bytes) -> Shapes:
    end = 8 + int.from_bytes(start[:8], "little")
    if end > LONGEST_HEADER or start[8:9] != b"{":
        raise _not_weights(files, name, start)
    header = start[:end] if end <= len(start) else _read_start(files, name, end)
    if len(header) < end:
        raise _cut_short(files, name)
    try:
        tensors = {key: entry for key, entry in json.loads(header[8:]).items() if key != "__metadata__"}
        size = end + max((entry["data_offsets"][1] for entry in tensors.values()), default=0)
        shapes = {key: tuple(entry["shape"]) for key, entry in tensors.items()}
    except (ValueError, LookupError, TypeError):
        raise _not_weights(files, name, start) from None
    if name not in files.remote and (files.folder / name).stat().st_size < size:
        raise _cut_short(files, name)
    return shapes


def _read_start(files: ModelFiles, name: str, size: int) -> bytes:
    if files.snapshot and name in files.remote:
        return files.snapshot.read_start(name, size)
    try:
        with (files.folder / name).open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f'backbone.model: cannot read {name} of "{files.model}": {error}') from error


def _not_weights(files: ModelFiles, name: str, start: bytes) -> InputError:
    if start.startswith(b"version https://git-lfs"):
        problem = "is a Git LFS pointer, not the weights; run `git lfs pull` there"
    else:
        problem = f"does not hold weights, but begins {start[:24]!r}; download or save it again"
    return InputError(f'backbone.model: {name} of "{files.model}" {problem}')


def _cut_short(files: ModelFiles, name: str) -> InputError:
    return InputError(f'backbone.model: {name} of "{files.model}" is cut short; download or copy it again')
