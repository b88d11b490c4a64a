"""A private Ray for one sweep, which listens on loopback only and contacts nothing outside.

It lives in a process of its own, for two reasons. It needs another HOME, and the caller's must not change.
And that process sees its standard input close however the driver ends, `kill -9` included, and cleans up.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mocl_dist.errors import WorkError

# Without this file in HOME, a head node asks the cloud metadata addresses where it runs, even with usage
# statistics and the dashboard off.
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
READY = "address="


@contextmanager
def embedded_ray() -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the address, and the environment variables needed to join."""
    joining = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray's listeners on loopback
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with tempfile.TemporaryFile("w+") as errors:
        holder = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=os.environ | joining,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,  # Ctrl-C is for the driver, which then stops this in good order
        )
        with holder:  # leaving closes its standard input, and waits
            assert holder.stdout
            line = next((line for line in holder.stdout if line.startswith(READY)), None)
            if line is None:
                errors.seek(0)
                raise WorkError(f"Ray did not start: {errors.read()[-2000:]}")
            yield line.removeprefix(READY).strip(), joining


def _scratch_home(scratch: Path) -> Path:
    """The user's home as workers need it (models, credentials), plus the bootstrap file."""
    real, home = Path.home(), scratch / "home"
    home.mkdir()
    with suppress(OSError):
        for entry in real.iterdir():
            if entry.name not in (BOOTSTRAP_FILE, ".ray"):
                (home / entry.name).symlink_to(entry)
    (home / BOOTSTRAP_FILE).write_text("provider: {type: local}\n")
    os.environ.setdefault("HF_HOME", str(Path(os.getenv("XDG_CACHE_HOME", real / ".cache"), "huggingface")))
    return home


def _hold() -> None:
    # Not TMPDIR: Ray's sockets go here, and their paths may have at most 107 bytes.
    scratch = Path(
        tempfile.mkdtemp(prefix="mocl-", dir=os.getenv("RAY_TMPDIR", "/tmp" if os.name == "posix" else None))
    )
    try:
        os.environ["HOME"] = str(_scratch_home(scratch))
        os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
        import ray

        ray.init(address="local", include_dashboard=False, log_to_driver=False, _temp_dir=str(scratch))
        print(f"{READY}{ray.get_runtime_context().gcs_address}", flush=True)
        sys.stdin.read()
    finally:
        # Ray's own shutdown takes seconds and can leave its agents behind. Nothing here needs saving.
        started = psutil.Process().children(recursive=True)
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(psutil.Process().children(), timeout=2)
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Ray's exit hooks would wait for the processes that are gone


if __name__ == "__main__":
    _hold()
