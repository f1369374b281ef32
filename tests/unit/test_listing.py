"""`warifu --help` lists the commands without importing them."""

import subprocess
import sys

import pytest
import typer

from warifu.cli.listing import LISTING


@pytest.mark.parametrize("listed", [each for commands in LISTING.values() for each in commands], ids=lambda x: x.name)
def test_summary_is_the_first_line_of_the_commands_own_help(listed):
    command = listed.load()
    own_help = command.info.help if isinstance(command, typer.Typer) else command.__doc__
    assert own_help.partition("\n")[0] == listed.summary


def test_help_imports_no_command_and_no_arithmetic():
    command = [sys.executable, "-X", "importtime", "-m", "warifu.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "leak-test" in done.stdout
    assert not [name for name in ("numpy", "pydantic", "cli.commands") if name in done.stderr]
