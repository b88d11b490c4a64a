"""What all commands have in common: signals, full disks, and streams that are gone or are terminals."""

import errno
import io
import os
import pty
import signal
import subprocess
import sys
import tomllib

import pytest
from rich.text import Text

from mocl_dist import cli
from mocl_dist.driver.console import PrintableConsole
from mocl_dist.errors import InputError
from tests.support.commands import ROOT, environment, mocl

COMMAND = """
import sys, time
from pathlib import Path
from mocl_dist import cli

@cli.app.command()
def work(folder: Path, seconds: float):
    try:
        print("ready", flush=True)
        time.sleep(seconds)
    finally:
        print("stopping", file=sys.stderr, flush=True)
        time.sleep(0.2)
        (folder / "tidied").touch()

cli.main()
"""
NASTY = "a\x1b]0;title\x07\x9b2J\u202eb"


def start(folder, seconds, through=(), **streams):
    command = [*through, sys.executable, "-c", COMMAND, "work", folder, str(seconds)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen(command, env=environment(), text=True, **streams)


@pytest.fixture
def command(monkeypatch, capsys):
    def run(function, expect):
        monkeypatch.setattr(cli.app, "registered_commands", [*cli.app.registered_commands])
        cli.app.command("work")(function)
        return mocl(capsys, "work", expect=expect)

    return run


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_acts_as_ctrl_c_even_when_it_comes_twice(tmp_path, stop):
    process = start(tmp_path, 60, through=["env", "--default-signal"])
    process.stdout.readline()
    process.send_signal(stop)
    process.stderr.readline()
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130 and (tmp_path / "tidied").exists()


def test_a_command_tidies_up_after_its_terminal_has_closed(tmp_path):
    ours, its = pty.openpty()
    process = start(tmp_path, 60, through=["env", "--default-signal"], stdout=its, stderr=its)
    os.close(its)
    os.read(ours, 5)
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 130 and (tmp_path / "tidied").exists()


def test_under_nohup_it_goes_on(tmp_path):
    process = start(tmp_path, 0.3, through=["nohup"])
    process.stdout.readline()
    process.send_signal(signal.SIGHUP)
    process.communicate()
    assert process.returncode == 0


def test_output_that_does_not_fit_is_an_error(tmp_path):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        process = start(tmp_path, 0, stdout=full)
    assert process.communicate()[1] == "stopping\nerror: standard output: No space left on device\n"
    assert process.returncode == 1


@pytest.mark.parametrize("through", [(), ("sh", "-c", 'exec "$@" >&-', "-")])
def test_output_that_nobody_reads_is_no_error(tmp_path, through):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(tmp_path, 0, through, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("stopping\n", 0)


def test_a_full_disk_under_a_library_is_a_message_and_other_errors_keep_their_traceback(command):
    def fill():
        raise RuntimeError("cannot build") from OSError(errno.ENOSPC, "No space left on device", "/cache")

    assert "No space left on device: '/cache'; make room" in command(fill, expect=1)
    with pytest.raises(FileNotFoundError):
        command(lambda: os.listdir("/absent"), expect=1)  # noqa: PTH208


def test_control_characters_reach_neither_stream(command):
    def work():
        print(NASTY, "\ud800\tend\r")
        cli.logging.getLogger("mocl_dist.data").warning("%s", NASTY)
        raise InputError(NASTY)

    output = command(work, expect=2)
    assert output.count(r"a\x1b]0;title") == 3
    assert output.replace("\n", "").replace("\t", "").isprintable()


def test_the_console_keeps_its_own_styles_and_obeys_none_from_the_text():
    console = PrintableConsole(file=io.StringIO(), force_terminal=True, color_system="standard")
    console.print(Text("\x1b[2J", "bold"))
    assert console.file.getvalue() == "\x1b[1m\\x1b[2J\x1b[0m\n"


def test_the_version_is_the_projects(capsys):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert mocl(capsys, "--version") == f"mocl-dist {declared}\n"
