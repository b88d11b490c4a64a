"""Which results folders use a store. Several do when the `stages` of one is a link to another's.

    OUT/.mocl-dist-id                 a random token, which follows the folder when it is moved or copied
    OUT/stages/users/KEY.json         one record for each folder that has used the store
    OUT/stages/users/complete.json    says that the records miss no folder, and lists the entries of
                                      earlier releases for which the user has confirmed that

A link cannot be seen from the end that it points to, so only the records can tell of it. A bucket has no
links, and its stores keep no records.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from mocl_dist.driver.output.paths import STORE, store_in
from mocl_dist.errors import InputError
from mocl_dist.results.files import MANIFEST
from mocl_dist.store import Folder, digest

FORMAT = 1
TOKEN = ".mocl-dist-id"
USERS = "users"
COMPLETE = "complete.json"


@dataclass(frozen=True)
class UserRecord:
    path: str
    token: str
    holds_store: bool  # False if its `stages` is a link
    format: int = FORMAT


@dataclass(frozen=True)
class StoreUsers:
    folders: list[Folder]  # those that can be seen to use the store
    lost: dict[str, str]  # for each record that cannot be followed, by its file's name, what is wrong
    is_complete: bool

    @property
    def doubts(self) -> list[str]:
        """The reasons to think that a folder besides `folders` may use the store."""
        if self.is_complete:
            return list(self.lost.values())
        return ["this store has been used without a record of which folder used it", *self.lost.values()]


def record_user(out: Folder) -> None:
    """Tells the store that `out` uses it. Writes nothing if it knows that already."""
    path = out.local_path
    if path is None:
        return
    if not _token(out):
        # If two processes race, the first line counts.
        out.append(TOKEN, f"{secrets.token_hex(16)}\n".encode())
    own = UserRecord(str(path), _token(out), holds_store=not (path / STORE).is_symlink())
    records = _read_records(out)
    if any(
        each and (each == own or (own.holds_store and _went_along(each, out))) for each in records.values()
    ):
        return
    if not records and not store_in(out).usage():
        _mark_complete(out)
    # A renamed folder keeps its inode, and so replaces its own record. A copy gets a record of its own.
    name = f"{digest([own.token, path.stat().st_ino])}.json"
    out.child(STORE, USERS).write(name, json.dumps(asdict(own)).encode())


def find_users(out: Folder, shared_with: Sequence[Folder] = ()) -> StoreUsers:
    """Finds the folders that use the store: the recorded ones, and those that the user names."""
    for other in shared_with:
        if not _share_a_store(out, other):
            raise InputError(
                f"--shared-with: {other}/{STORE} is not the same folder as {out}/{STORE}; "
                "mend its link, or leave it out if it does not use this store"
            )
    holder = _holder(out)
    folders, lost = [out, *shared_with], {}
    if holder and holder.local_path and _is_results_folder(holder.local_path):
        folders.append(holder)
    for name, record in _read_records(out).items():
        if record is None:
            lost[name] = f"{out}/{STORE}/{USERS}/{name} is damaged, or was written by a later release"
            continue
        folder = Folder(record.path)
        shares = _share_a_store(out, folder)
        if shares:
            folders.append(folder)
        if (shares and _token(folder) == record.token) or (holder and _went_along(record, holder)):
            continue
        if problem := _problem_of(record):
            lost[name] = f"{folder} has used this store, and {problem}"
    return StoreUsers(list({str(each): each for each in folders}.values()), lost, _is_complete(out))


def confirm_users(out: Folder, shared_with: Sequence[Folder]) -> None:
    """Records the user's word that only these folders, and those that can be found, use the store."""
    if not out.is_local:
        return
    for folder in find_users(out, shared_with).folders:
        record_user(folder)
    for name in find_users(out).lost:
        out.child(STORE, USERS).remove(name)
    _mark_complete(out)


def _problem_of(record: UserRecord) -> str | None:
    """Says how a folder differs from its record.

    Returns None if the folder still holds a store of its own, of which this store is a copy.
    """
    store = Path(record.path, STORE)
    if _token(Folder(record.path)) != record.token:
        return "was moved, replaced or deleted, or cannot be reached from here"
    if record.holds_store and store.is_dir() and not store.is_symlink():
        return None
    return f"its {STORE}/ does not lead here"


def _went_along(record: UserRecord, holder: Folder) -> bool:
    """Whether the record describes the folder that holds the store, from before it was moved or copied."""
    return record.holds_store and record.token == _token(holder)


def _holder(out: Folder) -> Folder | None:
    """Returns the folder whose `stages` is the store itself and not a link, if there is one."""
    if out.local_path is None:
        return out
    store = (out.local_path / STORE).resolve()
    return Folder(str(store.parent)) if store.name == STORE else None


def _is_results_folder(path: Path) -> bool:
    """Whether this is a results folder. A store can also sit elsewhere, such as in a disk's root."""
    return (path / TOKEN).exists() or any(path.glob(f"*/{MANIFEST}"))


def _share_a_store(one: Folder, other: Folder) -> bool:
    if one.local_path is None or other.local_path is None:
        return str(one) == str(other)
    try:
        return (one.local_path / STORE).samefile(other.local_path / STORE)
    except OSError:
        return False


def _token(out: Folder) -> str:
    """Reads a folder's token. It is empty if missing or unreadable, as in another user's folder."""
    try:
        text = (out.local_path / TOKEN).read_bytes() if out.local_path else out.read(TOKEN)
    except OSError:
        return ""
    return (text or b"").partition(b"\n")[0].decode(errors="replace")


def _read_records(out: Folder) -> dict[str, UserRecord | None]:
    """Reads the records, keyed by their files' names. A record that cannot be understood is None."""
    users = out.child(STORE, USERS)
    names = sorted(name for name in users.files() if name.endswith(".json") and name != COMPLETE)
    return {name: _parse(users.read(name) or b"") for name in names}


def _parse(text: bytes) -> UserRecord | None:
    try:
        record = UserRecord(**json.loads(text))
    except (ValueError, TypeError):
        return None
    return record if record.format == FORMAT and record.token else None


def _mark_complete(out: Folder) -> None:
    fields = {"format": FORMAT, "confirmed": sorted(store_in(out).of_unknown_users())}
    out.child(STORE, USERS).write(COMPLETE, json.dumps(fields).encode())


def _is_complete(out: Folder) -> bool:
    """Whether the records name every folder that uses the store.

    An earlier release, which leaves no record, can still write to the store, and its entries can be copied
    in.
    """
    if not out.is_local:
        return True
    try:
        confirmed = set(json.loads(out.child(STORE, USERS).read(COMPLETE) or b"")["confirmed"])
    except (ValueError, KeyError, TypeError):
        return False
    return store_in(out).of_unknown_users() <= confirmed
