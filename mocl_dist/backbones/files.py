"""A model's files, in a folder or on the hub, and their digest."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from mocl_dist.errors import InputError

SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
VOCABULARIES = ("spiece.model", "sentencepiece.bpe.model", "vocab.txt", "vocab.json", "merges.txt")
WEIGHTS = (  # in the order that Transformers prefers them
    ("model.safetensors",),
    ("model.safetensors.index.json", "model-*-of-*.safetensors"),
    ("pytorch_model.bin",),
    ("pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
)


@dataclass(frozen=True)
class ModelFiles:
    model: str  # a hub id or an absolute folder
    revision: str | None  # the hub's commit; None for a folder
    folder: Path  # holds the configuration and the tokenizer, but not always the weights

    @classmethod
    def find(cls, model: str, revision: str | None) -> "ModelFiles":
        folder = Path(model).expanduser()
        if folder.is_dir():
            return cls(str(folder.resolve()), None, folder.resolve())
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
            raise InputError(f'backbone.model: there is no folder "{model}"')
        from huggingface_hub.utils import disable_progress_bars

        with disable_progress_bars():  # these files are small, and usually cached
            folder = _download(model, revision, [*SETTINGS, "tokenizer.json", *VOCABULARIES])
        return cls(model, folder.name, folder)

    def digest(self, fetch_weights: bool = False) -> str:
        """Of the contents of the files that loading reads, so the same for the hub, its cache and a copy."""
        present = {path.name for path in self.folder.iterdir() if path.is_file()}
        vocabulary = {"tokenizer.json"} & present or {*VOCABULARIES} & present
        if not vocabulary:
            raise InputError(f'backbone.model: "{self.model}" has no tokenizer; save one beside the weights')
        published = self._published()
        weights = self._weights(published or present)
        absent = [name for name in weights if name not in present and (fetch_weights or not published[name])]
        if absent:
            _download(self.model, self.revision, absent)
        names = sorted({*SETTINGS} & present | vocabulary | {*weights})
        lines = (f"{name} {published.get(name) or _sha256(self.folder / name)}\n" for name in names)
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def _published(self) -> dict[str, str | None]:
        """{file: its SHA-256, where the hub states it}. Empty for a folder, or with the hub out of reach."""
        if self.revision is None:
            return {}
        from huggingface_hub import HfApi

        try:
            entries = list(HfApi().list_repo_tree(self.model, revision=self.revision))
        except Exception:  # which ones depends on the hub's HTTP client; the cache may serve instead
            return {}
        return {entry.path: getattr(getattr(entry, "lfs", None), "sha256", None) for entry in entries}

    def _weights(self, names: Collection[str]) -> list[str]:
        for patterns in WEIGHTS:
            if patterns[0] in names:
                return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
        where = f"on the hub or, offline, in {self.folder}" if self.revision else "in that folder"
        raise InputError(
            f'backbone.model: "{self.model}" has no model.safetensors or pytorch_model.bin {where}'
        )


def _download(model: str, revision: str | None, names: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=names))
    except Exception as error:  # as above
        wanted = f'"{model}"' + (f' at revision "{revision}"' if revision else "")
        cause = " ".join(str(error).split())
        raise InputError(
            f"backbone.model: {wanted} is not a folder, and the hub did not give it: {cause}"
        ) from error


def _sha256(path: Path) -> str:
    target = path.resolve()
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name  # the hub's cache names a large file by its SHA-256
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
