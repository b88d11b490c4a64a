"""The systems that this package runs on: those for which both PyTorch and Ray have builds that we use.

The Makefile runs this file before it installs anything, so it must work alone, and on Python 3.6,
which is still `python3` on some clusters.
"""

import platform
import sys

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
DARWIN_OF_MACOS_14 = 23  # some builds of Python misreport macOS's own version, but not its kernel's
SUPPORTED = "mocl_dist runs on Linux, and on macOS 14 or later with Apple silicon"


def unsupported_system() -> "str | None":
    """A message that says why this system cannot be used and what to do, or None if it can."""
    system = platform.system()
    if system == "Windows":
        return f"{SUPPORTED}. On Windows, install it inside WSL 2, which `wsl --install` sets up"
    if system not in ("Linux", "Darwin"):
        return f"{SUPPORTED}, and this system is {system}"
    if system == "Darwin" and platform.machine() != "arm64":
        return (
            f"{SUPPORTED}, and this Python is built for Intel processors. On Apple silicon, install a "
            "Python for arm64; on an Intel Mac, use Linux in a container or a virtual machine"
        )
    if system == "Darwin" and int(platform.release().partition(".")[0]) < DARWIN_OF_MACOS_14:
        return f"{SUPPORTED}, and this macOS is older; update it"
    if not OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON:
        oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST_PYTHON, NEWEST_PYTHON))
        return (
            f"mocl_dist needs Python {oldest} to {newest}, and this is Python {platform.python_version()}. "
            f"Install one of those, and name it as in `make demo PYTHON=python{oldest}`"
        )
    return None


if __name__ == "__main__":
    sys.exit(unsupported_system())
