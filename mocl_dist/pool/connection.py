"""Joins the cluster that the environment names, or an embedded one. Ray is imported only when joining."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from mocl_dist.errors import InputError
from mocl_dist.pool.embedded import EmbeddedRay, did_not_start


def has_cluster() -> bool:
    """Whether Ray is already connected, or RAY_ADDRESS names a cluster, as under `ray job submit`."""
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) or os.getenv("RAY_ADDRESS", "local") not in ("", "local")


class Connection(ExitStack):
    """A connection to Ray, which is made only when needed and is closed on exit.

    A connection that the caller made is left as it is.
    """

    _embedded: EmbeddedRay | None = None

    def begin(self) -> None:
        """Lets the embedded Ray start while the caller does other things."""
        if not (self._embedded or has_cluster()):
            self._embedded = EmbeddedRay()
            self.callback(self._embedded.close)

    def open(self) -> None:
        self.begin()
        import ray

        from mocl_dist.pool.ray_internals import on_loopback_with_own_token

        if ray.is_initialized():
            return
        address = self._embedded.address() if self._embedded else os.environ["RAY_ADDRESS"]
        if "://" in address:
            raise InputError(
                f"RAY_ADDRESS={address} is for submitting jobs: use "
                "`ray job submit -- python -m mocl_dist.sweep ...`, or run on a node with RAY_ADDRESS=auto"
            )
        if self._embedded:
            self.enter_context(on_loopback_with_own_token())
            self.enter_context(patch.dict(os.environ, self._embedded.environment))
        try:
            _join(address)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            if self._embedded:
                raise did_not_start(str(error)) from None
            raise InputError(f"RAY_ADDRESS: cannot join the cluster at {address}: {error}") from None
        self.callback(ray.shutdown)


@contextmanager
def connected() -> Iterator[None]:
    with Connection() as connection:
        connection.open()
        yield


def _join(address: str) -> None:
    import ray

    from mocl_dist.pool.ray_internals import on_loopback_if_the_head_is, without_uv_upload

    handler = signal.getsignal(signal.SIGTERM)
    try:
        with without_uv_upload(), on_loopback_if_the_head_is(address):
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # `ray.init` installs its own handler
