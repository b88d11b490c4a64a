"""Groups files into the splits of tasks, by their names."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mocl_dist.errors import InputError

Files = Path | dict[str, Path]  # one file, or {column: file} for aligned files of one value a line

_SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "validation"),
    # Used for validation, or for testing if there is already a validation file.
    **dict.fromkeys(("eval", "evaluation", "devtest"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORD = re.compile(
    rf"(?:^|[\W_]+)({'|'.join(_SPLIT_OF)})(?:[\W_]?(?:set|data))?(?:$|[\W_]+|(?=\d+$))", re.IGNORECASE
)
_ENDING = re.compile(r"\.(\w+)(\.gz)?$", re.IGNORECASE)
_ALIGNED_ENDING = re.compile(r"(?!pq)[a-z]{2}|src|tgt|trg|source|target")
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$")
_VERSION = re.compile(r"v?[\d.]+", re.IGNORECASE)


@dataclass
class TaskFiles:
    splits: dict[str, Files] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Named:
    """A file's name, split at the word for its split: `mnli_dev_matched` is mnli, validation and matched."""

    files: Files
    stem: str
    before: str
    split: str
    after: str = ""
    is_shard: bool = False

    @property
    def folder(self) -> Path:
        """The folder that holds all of the task's splits, even if each split has a subfolder of its own."""
        folder = first_file(self.files).parent
        is_of_split = folder.name.lower() in _SPLIT_OF and (folder.parent / "train").is_dir()
        return folder.parent if is_of_split else folder

    @property
    def task(self) -> str:
        folder = self.folder.parent if self.is_shard and self.folder.name == "data" else self.folder
        if not self.before and (not self.after or _VERSION.fullmatch(self.after)):
            return "_".join(filter(None, [folder.name or "task", self.after]))
        return "_".join(filter(None, [self.before, self.after]))


def first_file(files: Files) -> Path:
    return files if isinstance(files, Path) else next(iter(files.values()))


def group_files(paths: Sequence[Path]) -> dict[str, TaskFiles]:
    """Groups files into tasks, in the order of each task's first file."""
    absolute = dict.fromkeys(Path(os.path.abspath(each)) for each in paths)  # noqa: PTH100 (keeps links' names)
    named = [_named(files) for files in _aligned([part for each in absolute for part in _parts(each)])]
    named = [_plain_if_alone(each, named) for each in named]
    trained = {each.task for each in named if each.split == "train"}
    groups: dict[str, list[_Named]] = {}
    for each in named:
        groups.setdefault(each.task if each.task in trained else _owner(each, named), []).append(each)
    return {name: _task_files(name, group) for name, group in groups.items()}


def _parts(path: Path) -> list[Path]:
    """Expands a saved DatasetDict into its splits, so that one without labels can be left out."""
    splits = sorted(state.parent for state in path.glob("*/state.json"))
    known = [each for each in splits if _SPLIT_WORD.match(each.name)]
    return known if path / "train" in known else [path]


def _aligned(paths: list[Path]) -> Iterator[Files]:
    """Files such as train.de and train.en become one source."""
    groups: dict[Path, dict[str, Path]] = {}
    for path in paths:
        ending = _ENDING.search(path.name)
        if ending and _ALIGNED_ENDING.fullmatch(ending[1]) and not path.is_dir():
            groups.setdefault(path.with_name(f"{path.name[: ending.start()]}.*"), {})[ending[1]] = path
        else:
            groups[path] = {"": path}
    return (group if len(group) > 1 else first_file(group) for group in groups.values())


def _named(files: Files) -> _Named:
    """Parses a name of the form X_train.csv, train_X.csv, X/train.csv, train/X.csv or X.csv."""
    file = first_file(files)
    stem, shards = _SHARD.subn("", file.name if file.is_dir() else _ENDING.sub("", file.name))
    matches = [match for start in range(len(stem)) if (match := _SPLIT_WORD.match(stem, start))]
    # In unit_test_train.csv the split is the last word.
    matches.sort(key=lambda match: (match.end() < len(stem), match.start()))
    # Any project may lie in a folder called test or dev, so only one beside train counts.
    in_folder = file.parent.name.lower() in _SPLIT_OF and (file.parent.parent / "train" / file.name).exists()
    if in_folder and not (matches and _SPLIT_OF[matches[0][1].lower()] == "train"):
        return _Named(files, stem, stem, _SPLIT_OF[file.parent.name.lower()])
    if not matches:
        return _Named(files, stem, stem, "train", is_shard=bool(shards))
    word = matches[0]
    return _Named(
        files, stem, stem[: word.start()], _SPLIT_OF[word[1].lower()], stem[word.end() :], bool(shards)
    )


def _plain_if_alone(one: _Named, named: list[_Named]) -> _Named:
    """Treats a file such as blood_test_results.csv as a task of its own, if it has no other splits."""
    is_ordinary_word = one.before and (one.after or one.split == "eval")
    is_alone = not any(each.before == one.before and each.split != one.split for each in named)
    if is_ordinary_word and is_alone:
        return replace(one, before=one.stem, split="train", after="")
    return replace(one, split="train") if len(named) == 1 else one


def _owner(one: _Named, named: list[_Named]) -> str:
    """Finds the task of a file whose name has a different suffix from its training file's.

    For example, dev_matched.tsv goes with train.tsv, and dev.tsv with train_xl.tsv.
    """
    near = [
        each for each in named if (each.split, each.folder, each.before) == ("train", one.folder, one.before)
    ]
    begun = [each for each in near if f"{one.after}_".startswith(f"{each.after}_") or not each.after]
    if begun:
        return max(begun, key=lambda each: len(each.after)).task
    if len(near) == 1 and not one.after:
        return near[0].task
    raise InputError(
        f"{first_file(one.files)}: no training file goes with it; add one, as in {one.task}_train.csv"
    )


def _task_files(name: str, group: list[_Named]) -> TaskFiles:
    task, taken = TaskFiles(), dict[str, _Named]()
    for each in sorted(
        group, key=lambda each: (each.split == "eval", each.task != name, first_file(each.files))
    ):
        file, split = first_file(each.files), each.split
        if split == "eval":
            split = "test" if "validation" in taken else "validation"
        other = taken.setdefault(split, each)
        if other is each:
            task.splits[split] = each.files
        elif each.is_shard and (each.folder, each.stem) == (other.folder, other.stem):
            task.doubts.append(
                f"left out {file.name}: a split is one file; to read every shard, give their folder as `hub`"
            )
        elif each.task != name or each.split == "eval":
            task.doubts.append(f"left out {file.name}: {first_file(other.files).name} is the {split} file")
        else:
            raise InputError(
                f'{first_file(other.files)} and {file} would both be the {split} file of "{name}"; rename one'
            )
    return task
