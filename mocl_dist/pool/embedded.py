"""A private Ray for one sweep, which listens on loopback only and contacts nothing outside.

It lives in a process of its own, for two reasons. It needs another HOME, and the caller's must not change.
Also, that process sees its standard input close however the driver ends, even by `kill -9`, and cleans up.
"""

import logging
import os
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from mocl_dist.errors import WorkError

log = logging.getLogger(__name__)

# Without this file in HOME, a head node asks the cloud metadata addresses where it runs, even with usage
# statistics and the dashboard off.
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
READY = "address="
LABEL = "mocl-dist/embedded"  # marks the embedded Ray's node
ATTEMPTS = 2
MOST_PRESTARTED = 4  # Ray starts a process for each core ahead of any work, and a sweep uses only a few
# Ray asks for 65,536. Some Macs refuse more than 10,240, whatever their hard limit says.
OPEN_FILES = 10_240 if sys.platform == "darwin" else 65_536
# Ray's own deadlines are too short for a busy machine.
PATIENCE = {
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_py_gcs_connect_timeout_s": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "300",
}


class EmbeddedRay:
    """A private Ray instance, which starts in the background and may be closed at any time."""

    def __init__(self) -> None:
        self.environment = {name: os.getenv(name, value) for name, value in PATIENCE.items()} | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray's listeners on loopback
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        if (os.cpu_count() or 1) > MOST_PRESTARTED:
            self.environment |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        self._start()

    def address(self) -> str:
        """Waits until Ray has started, and returns its address."""
        for attempt in range(1, ATTEMPTS + 1):
            assert self._holder.stdout
            for line in self._holder.stdout:
                if line.startswith(READY):
                    return line.removeprefix(READY).strip()
            self._errors.seek(0)
            cause = self._errors.read().strip().rpartition("\n")[2] or "its process was killed"
            if attempt < ATTEMPTS:
                log.warning("Ray did not start (%s); trying again", cause)
                self.close()
                self._start()
        raise did_not_start(cause)

    def close(self) -> None:
        # Exiting closes the process's standard input, and waits for it to end.
        with self._errors, self._holder:
            pass

    def _start(self) -> None:
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._holder = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=os.environ | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,  # Ctrl-C and a hang-up are for the driver, which then stops this in order
        )


def did_not_start(cause: str) -> WorkError:
    return WorkError(
        f"Ray did not start: {cause.rstrip('.')}. If this machine is very busy, try again later; if /tmp is "
        "full, set RAY_TMPDIR to another folder with a short path. --workers 0 needs no Ray"
    )


def _scratch_home(scratch: Path) -> Path:
    """Makes a home folder that holds the bootstrap file, and links to the user's models and credentials."""
    real, home = Path.home(), scratch / "home"
    home.mkdir()
    with suppress(OSError):
        for entry in real.iterdir():
            if entry.name not in (BOOTSTRAP_FILE, ".ray"):
                (home / entry.name).symlink_to(entry)
    (home / BOOTSTRAP_FILE).write_text("provider: {type: local}\n")
    os.environ.setdefault("HF_HOME", str(Path(os.getenv("XDG_CACHE_HOME", real / ".cache"), "huggingface")))
    return home


def _raise_open_file_limit() -> None:
    """Raises the limit on open files.

    Ray keeps sockets between all its processes, which would otherwise inherit a shell's limit of 256 or
    1,024.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # a small sweep fits in the limit as it is
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def _hold() -> None:
    def stop_with_the_driver() -> None:
        sys.stdin.read()
        os.kill(os.getpid(), signal.SIGTERM)  # its handler runs in the main thread, so it halts a start too

    # Not TMPDIR: Ray's sockets go here, and their paths may have at most 107 bytes, or 103 on a Mac.
    scratch = Path(tempfile.mkdtemp(prefix="mocl-", dir=os.getenv("RAY_TMPDIR", "/tmp")))
    signal.signal(signal.SIGTERM, lambda *_: _end(scratch))
    (watch := threading.Thread(target=stop_with_the_driver)).start()
    try:
        os.environ["HOME"] = str(_scratch_home(scratch))
        _raise_open_file_limit()
        from mocl_dist.pool.ray_internals import start_bare_node

        node = start_bare_node(str(scratch), {LABEL: "true"})
        print(f"{READY}{node.gcs_address}", flush=True)
        watch.join()
    except Exception as error:  # the driver reports the last line of standard error
        print(f"\n{' '.join(str(error).split())[:500] or type(error).__name__}", file=sys.stderr, flush=True)
    finally:
        _end(scratch)


def _end(scratch: Path) -> NoReturn:
    """Kills Ray's processes and exits.

    Ray's own shutdown takes seconds and can leave its agents behind, and nothing here needs saving.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    started = psutil.Process().children(recursive=True)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + 2
    for process in started:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Ray's exit hooks would wait for the processes that are gone


if __name__ == "__main__":
    _hold()
