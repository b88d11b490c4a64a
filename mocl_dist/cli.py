"""The command line. It reads the arguments, runs a command, and turns errors into exit codes."""

import errno
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib import metadata
from typing import Annotated, Any

import typer

from mocl_dist.commands.check import check
from mocl_dist.commands.export import export
from mocl_dist.commands.fetch import fetch
from mocl_dist.commands.gc import gc
from mocl_dist.commands.init import init
from mocl_dist.commands.learn import learn
from mocl_dist.commands.predict import predict
from mocl_dist.commands.presets import list_presets
from mocl_dist.commands.report import report
from mocl_dist.commands.status import status
from mocl_dist.commands.sweep import sweep
from mocl_dist.errors import InputError, WorkError
from mocl_dist.systems import unsupported_system

SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}
INTERRUPTED = 130  # the exit code
MANY_VALUED = ("--text", "--columns")
app = typer.Typer(
    help="Continual learning with MoCL, as resumable sweeps on Ray.", no_args_is_help=True, **SETTINGS
)

COMMANDS: dict[str, Callable[..., None]] = {
    "sweep": sweep,
    "check": check,
    "fetch": fetch,
    "list": list_presets,
    "init": init,
    "status": status,
    "report": report,
    "gc": gc,
    "export": export,
    "predict": predict,
    "learn": learn,
}
for _name, _command in COMMANDS.items():
    app.command(_name)(_command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"mocl-dist {metadata.version('mocl-dist')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    _run(app, "mocl-dist")


def sweep_main() -> None:
    alone = typer.Typer(**SETTINGS)
    alone.command()(sweep)
    _run(alone, "python -m mocl_dist.sweep")


def _run(command: typer.Typer, name: str) -> None:
    if problem := unsupported_system():
        print(f"error: {problem}", file=sys.stderr)
        sys.exit(2)
    stop = _Stop()
    try:
        stop.listen()
        code = _report_errors(command, name, stop)
    except KeyboardInterrupt:
        code = INTERRUPTED
    finally:
        stop.stand_down()
    sys.exit(code)


def _report_errors(command: typer.Typer, name: str, stop: "_Stop") -> int | str | None:
    from mocl_dist.driver.console import ConsoleHandler, PrintableStream, Stream, console, typed_command

    logger = logging.getLogger("mocl_dist")
    logger.addHandler(ConsoleHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    typed_command.set([*name.split(), *sys.argv[1:]])
    output = Stream(sys.stdout)
    code: int | str | None = 0
    problem = None
    with redirect_stdout(PrintableStream(output)), redirect_stderr(Stream(sys.stderr)):
        try:
            command(_one_value_each(sys.argv[1:]), prog_name=name)
        except SystemExit as ended:
            code = ended.code
        except (InputError, WorkError) as error:
            code, problem = 2 if isinstance(error, InputError) else 1, str(error)
        except Exception as error:
            if stop.heard:  # a library may turn KeyboardInterrupt into an error of its own
                return INTERRUPTED
            code, problem = 1, _lack_of_space(error)
            if problem is None:
                raise
        output.flush()
        # It is no failure when a reader such as `head` closes the pipe early.
        if not code and output.error and not isinstance(output.error, BrokenPipeError):
            code, problem = 1, f"standard output: {output.error.strerror}"
        if problem:
            console.print(f"error: {problem}", style="red")
    return code


class _Stop:
    """Makes signals act as Ctrl-C does. `ray job stop`, Slurm and Kubernetes send SIGTERM."""

    def __init__(self) -> None:
        self.heard: float | None = None
        # `nohup` ignores SIGHUP on purpose, so that is respected. A script's background job ignores SIGINT
        # without anyone asking for it, so that one is always handled.
        optional = (signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU)
        wanted = [each for each in optional if signal.getsignal(each) != signal.SIG_IGN]
        self.signals = [signal.SIGINT, signal.SIGTERM, *wanted]

    def listen(self) -> None:
        for each in self.signals:
            signal.signal(each, self._interrupt)

    def stand_down(self) -> None:
        """Restores the default handlers.

        Nothing is left to save, so KeyboardInterrupt would only print a traceback.
        """
        for each in self.signals:
            signal.signal(each, signal.SIG_DFL)

    def _interrupt(self, *_: object) -> None:
        # A terminal that closes sends two signals, and the second must not cut the clean-up short.
        if self.heard is None or time.monotonic() - self.heard > 1:
            self.heard = time.monotonic()
            raise KeyboardInterrupt


def _lack_of_space(error: BaseException | None) -> str | None:
    """Returns a message if a full disk caused the error. Caches and temporary files may be anywhere."""
    while error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return f"{error}; make room, also in $TMPDIR and $HF_HOME, and run the same command again"
        if "No usable temporary directory" in str(error):
            return f"{error}; make room there, or set $TMPDIR"
        error = error.__cause__ or error.__context__
    return None


def _one_value_each(arguments: list[str]) -> list[str]:
    """Rewrites `--text a b` as `--text a --text b`, which Typer can read. A `key=value` ends the list."""
    spread: list[str] = []
    for argument in arguments:
        option = spread[-2] if len(spread) > 1 else None
        if option in MANY_VALUED and not argument.startswith("-") and "=" not in argument:
            spread.append(option)
        spread.append(argument)
    return spread
