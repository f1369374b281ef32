"""Installs the release, or today's code, apart from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from requirements import unavailable

RELEASE = "48d61fc"
"""The commit whose stored data and documented commands must keep working."""


def output_of(command, **options):
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def export_release(repository, folder):
    """Write the release's files, from the repository's history, into an empty folder."""
    archive = folder.with_suffix(".tar")
    try:
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=repository, check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        unavailable(f"This needs git, and a clone that has the commit {RELEASE}. Try `git fetch --unshallow`.")
    output_of(["tar", "-xf", archive, "-C", folder])


def copy_checkout(repository, folder):
    """Copy the files that git does not ignore, so that a build leaves nothing in the checkout."""
    listing = output_of(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=repository)
    for name in listing.split("\0"):
        if (repository / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repository / name, folder / name)


class Installation:
    """A virtual environment with a wheel of warifu. It borrows the dependencies from the one that runs the tests."""

    def __init__(self, source, folder):
        self.python = folder / "bin" / "python"
        self.environment = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        self.environment.pop("PYTHONPATH", None)
        venv.create(folder, symlinks=True)

        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
        output_of([*pip, "wheel", "--no-deps", "--wheel-dir", folder, source], env=self.environment)
        (wheel,) = folder.glob("*.whl")
        output_of([*pip, "--python", self.python, "install", "--no-deps", wheel], env=self.environment)

        # Python ignores the .pth files in a folder that a .pth file adds. So an editable install of the checkout
        # stays out of sight, and cannot make up for a file that the wheel lacks.
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
        loaded = self.run_python("-c", "import warifu.client; print(warifu.client.__file__)", cwd=folder)
        assert Path(loaded.strip()).is_relative_to(packages)

    def run_python(self, *arguments, cwd, **variables):
        """Run this installation's Python with further environment variables, and return what it printed."""
        return output_of([self.python, *arguments], cwd=cwd, env=self.environment | variables)
