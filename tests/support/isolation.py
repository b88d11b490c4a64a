"""`python -m tests.support.isolation COMMAND...` runs it with no network but loopback, where Linux allows.

A Ray head asks cloud metadata addresses where it is. The embedded start-up prevents that by itself; tests
that start a cluster in any other way skip outside this namespace.
"""

import os
import shutil
import subprocess
import sys

UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def is_isolated():
    return os.getenv("MOCL_TEST_NETWORK") == "none"


if __name__ == "__main__":
    command = sys.argv[1:]
    if shutil.which("unshare") and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0:
        os.environ["MOCL_TEST_NETWORK"] = "none"
        command = [*UNSHARE, *command]
    os.execvp(command[0], command)
