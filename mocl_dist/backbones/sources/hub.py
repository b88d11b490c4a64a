"""One commit of a model on the hub, fetched by its files' URLs and never through the hub's API.

The API's listing has no timeout, a far lower rate limit, and is missing from some mirrors.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as client
from huggingface_hub import constants, errors

from mocl_dist.errors import InputError

logger = logging.getLogger(__name__)
CONFIG = "config.json"


@dataclass(frozen=True)
class Snapshot:
    model: str
    folder: Path  # in this node's cache, and named after the commit

    @classmethod
    def cached(cls, model: str, revision: str | None) -> "Snapshot | None":
        """The snapshot in this node's cache, or None. It does not contact the hub."""
        with _explained(model, revision):
            path = client.try_to_load_from_cache(model, CONFIG, revision=revision)
        return cls(model, Path(path).parent) if isinstance(path, str) else None

    @classmethod
    def resolve(cls, model: str, revision: str | None) -> "Snapshot":
        from huggingface_hub.utils import disable_progress_bars

        with _explained(model, revision), disable_progress_bars():
            return cls(model, Path(client.hf_hub_download(model, CONFIG, revision=revision)).parent)

    @property
    def commit(self) -> str:
        return self.folder.name

    def download(self, name: str) -> None:
        """Downloads a file into the cache, if the commit has it."""
        if self._is_unknown(name):
            with _explained(self.model, self.commit, name, optional=True):
                client.hf_hub_download(self.model, name, revision=self.commit)

    def stated_sha256(self, name: str) -> str | None:
        """The SHA-256 that the hub states for a large file. It is None for a cached, small or absent one."""
        if self._is_unknown(name):
            with _explained(self.model, self.commit, name, optional=True):
                etag = _head(self.model, self.commit, name, retry=True).etag
                return etag if etag and re.fullmatch("[0-9a-f]{64}", etag) else None
        return None

    def read_start(self, name: str, size: int) -> bytes:
        """Fetches a file's first bytes. It stops reading there, because a mirror may ignore the range."""
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

        url = client.hf_hub_url(self.model, name, revision=self.commit)
        headers = build_hf_headers() | {"range": f"bytes=0-{size - 1}"}
        with (
            _explained(self.model, self.commit, name),
            http_stream_backoff(
                "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
            ) as got,
        ):
            hf_raise_for_status(got)
            return next(got.iter_bytes(size), b"")

    def _is_unknown(self, name: str) -> bool:
        """Whether the cache neither holds the file nor remembers that the commit lacks it."""
        return client.try_to_load_from_cache(self.model, name, revision=self.commit) is None


def answers(model: str, revision: str | None) -> bool:
    """Whether the hub answers for this model. It asks only once, because the cache can serve it anyway."""
    if client.is_offline_mode():
        return False
    try:
        _head(model, revision, CONFIG, retry=False)
    except Exception as error:  # the exception types depend on the hub's HTTP client
        logger.warning('Using "%s" as it is cached, since %s', model, _cause(error, model))
        return False
    return True


def _head(model: str, revision: str | None, name: str, retry: bool) -> client.HfFileMetadata:
    url = client.hf_hub_url(model, name, revision=revision)
    return client.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT, retry_on_errors=retry)


@contextmanager
def _explained(model: str, revision: str | None, name: str = "", optional: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the exception types depend on the hub's HTTP client
        # The client reports any failure to reach the hub as a cache miss, so look at the cause.
        root = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        if optional and _status(root or error) == 404:
            return
        wanted = f'"{model}"' + (f' at revision "{revision}"' if revision else "")
        problem = f"the cache lacks {name} of {wanted}" if name else f"{wanted} is not a folder, nor cached"
        raise InputError(f"backbone.model: {problem}, and {_cause(root or error, model)}") from error


def _cause(error: BaseException, model: str) -> str:
    status = _status(error)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set; run `mocl-dist fetch` where the hub is in reach, with the same HF_HOME"
    if isinstance(error, errors.GatedRepoError):
        return (
            f"the model is gated; ask for access at {constants.ENDPOINT}/{model}, then run `hf auth login` "
            "or set HF_TOKEN, on every node that downloads it"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub has no such revision; check backbone.revision"
    if status in (401, 404):
        return "the hub has no such model; check its name or, for a private one, set HF_TOKEN"
    if status == 429:
        return "the hub is limiting requests (429); wait, or set HF_TOKEN for a higher limit"
    if status is not None and status >= 500:
        return f"the hub is failing ({status}); try again later"
    return f"the hub did not give it ({type(error).__name__}: {' '.join(str(error).split())})"


def _status(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
