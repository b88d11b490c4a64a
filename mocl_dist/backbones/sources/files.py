"""A model's files, in a folder or on the hub, and their digest."""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mocl_dist.errors import InputError

if TYPE_CHECKING:
    from mocl_dist.backbones.sources.hub import Snapshot

# We have our own networks for these types. Their digests are part of stored keys, so they must not include
# the FURTHER files below.
NATIVE_TYPES = ("t5", "bert", "roberta", "xlm-roberta")
SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
VOCABULARIES = ("spiece.model", "sentencepiece.bpe.model", "vocab.txt", "vocab.json", "merges.txt")
FURTHER_SETTINGS = ("generation_config.json", "chat_template.jinja")
FURTHER_VOCABULARIES = ("tokenizer.model", "spm.model")
WEIGHTS = {  # in the order that Transformers prefers them, each with its shards' usual names
    "model.safetensors": None,
    "model.safetensors.index.json": "model-*-of-*.safetensors",
    "pytorch_model.bin": None,
    "pytorch_model.bin.index.json": "pytorch_model-*-of-*.bin",
}


@dataclass(frozen=True)
class ModelFiles:
    model: str  # a hub id or an absolute folder
    folder: Path
    snapshot: Snapshot | None = None  # None for a folder
    remote: dict[str, str] = field(default_factory=dict)  # weights yet to be downloaded: {file: SHA-256}

    @classmethod
    def at_hand(cls, model: str, revision: str | None) -> ModelFiles | None:
        """The model's folder or its copy in this node's cache, or None. It does not contact the hub."""
        folder = Path(model).expanduser()
        if folder.is_dir():
            return cls(str(folder.resolve()), folder.resolve())
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
            raise InputError(f'backbone.model: there is no folder "{model}"')
        from mocl_dist.backbones.sources.hub import Snapshot

        snapshot = Snapshot.cached(model, revision)
        return cls(model, snapshot.folder, snapshot) if snapshot else None

    @classmethod
    def find(cls, model: str, revision: str | None) -> ModelFiles:
        """Finds a model and downloads its configuration and tokenizer. The weights may stay on the hub."""
        files = cls.at_hand(model, revision)
        if files and not files.snapshot:
            return files
        from mocl_dist.backbones.sources import hub

        if files and files.is_whole() and not hub.answers(model, revision):
            return files
        snapshot = hub.Snapshot.resolve(model, revision)
        files = cls(model, snapshot.folder, snapshot)
        files._look_up_weights(snapshot)
        for name in (*files._settings, "tokenizer.json"):
            snapshot.download(name)
        for name in () if files._has("tokenizer.json") else files._vocabularies:
            snapshot.download(name)
        return files

    @property
    def revision(self) -> str | None:
        return self.snapshot.commit if self.snapshot else None

    @cached_property
    def config(self) -> dict[str, Any]:
        if not self._has("config.json") and self._has("adapter_config.json"):
            raise InputError(f'backbone.model: "{self.model}" is a PEFT adapter; name its base model')
        return self.read_json("config.json")

    @property
    def tokenizer_class(self) -> str | None:
        """The tokenizer class that the model's files name, if any."""
        settings = self.read_json("tokenizer_config.json") if self._has("tokenizer_config.json") else {}
        return settings.get("tokenizer_class") or self.config.get("tokenizer_class")

    @property
    def is_native(self) -> bool:
        return self.config.get("model_type") in NATIVE_TYPES

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_text("utf-8")))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f'backbone.model: "{self.model}" has no readable {name}: {error}') from error

    def weights(self) -> list[str]:
        """The files that hold the tensors."""
        entry = self._weights_entry()
        names = self._shards(entry) if WEIGHTS[entry] else [entry]
        if absent := [name for name in names if not self._has(name)]:
            raise InputError(
                f'backbone.model: "{self.model}" lacks {len(absent)} of its {len(names)} files of weights, '
                f"such as {absent[0]}"
            )
        return names

    def download_weights(self) -> None:
        for name in self.remote:
            assert self.snapshot is not None
            self.snapshot.download(name)

    def is_whole(self) -> bool:
        with suppress(InputError):
            return bool(self._names())
        return False

    def digest(self) -> str:
        """A hash of the files that loading reads. It is the same for the hub, its cache and a copy."""
        lines = (f"{name} {self.remote.get(name) or _sha256(self.folder / name)}\n" for name in self._names())
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def _names(self) -> list[str]:
        vocabulary = ["tokenizer.json"] if self._has("tokenizer.json") else self._vocabularies
        # ByT5 reads bytes, so it has no vocabulary file.
        if not any(map(self._has, vocabulary)) and self.tokenizer_class != "ByT5Tokenizer":
            raise InputError(f'backbone.model: "{self.model}" has no tokenizer; save one beside the weights')
        entry, weights = self._weights_entry(), self.weights()
        if self.is_native and (pattern := WEIGHTS[entry]):
            weights = [path.name for path in self.folder.glob(pattern)] + list(self.remote)
        return sorted(filter(self._has, {*self._settings, *vocabulary, entry, *weights}))

    @property
    def _settings(self) -> tuple[str, ...]:
        return SETTINGS if self.is_native else SETTINGS + FURTHER_SETTINGS

    @property
    def _vocabularies(self) -> tuple[str, ...]:
        return VOCABULARIES if self.is_native else VOCABULARIES + FURTHER_VOCABULARIES

    def _has(self, name: str) -> bool:
        return name in self.remote or (self.folder / name).is_file()

    def _weights_entry(self) -> str:
        if entry := next(filter(self._has, WEIGHTS), None):
            return entry
        raise InputError(f'backbone.model: "{self.model}" has no model.safetensors or pytorch_model.bin')

    def _shards(self, index: str) -> list[str]:
        places = self.read_json(index).get("weight_map")
        names = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
        if not names or any(Path(name).name != name for name in names):
            raise InputError(f'backbone.model: {index} of "{self.model}" does not name the files beside it')
        return names

    def _look_up_weights(self, snapshot: Snapshot) -> None:
        """Records the SHA-256 that the hub states for each weights file, and downloads any shard index."""

        def look_up(name: str) -> None:
            if sha256 := snapshot.stated_sha256(name):
                self.remote[name] = sha256
            else:
                snapshot.download(name)

        for entry, is_index in WEIGHTS.items():
            (snapshot.download if is_index else look_up)(entry)
            if self._has(entry):
                for shard in self._shards(entry) if is_index else ():
                    look_up(shard)
                return


def _sha256(path: Path) -> str:
    target = path.readlink() if path.is_symlink() else path
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name  # the hub's cache names a large file by its SHA-256
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
