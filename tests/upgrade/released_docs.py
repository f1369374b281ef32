"""Reads the release's README and docs, and follows their commands as a reader would."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from installations import Installation, output_of
from servers import process

_FENCED = re.compile(r"^```\w*\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"(^|\s)#.*")


class Docs:
    """The pages of a release. A fenced block is named by its page and its place there, as in "training 2"."""

    def __init__(self, source):
        paths = [source / "README.md", *sorted(source.glob("docs/*.md"))]
        pages = {path.stem: path.read_text() for path in paths}
        self.text = "\n".join(pages.values())
        self.blocks = {
            f"{page} {number}": block
            for page, text in pages.items()
            for number, block in enumerate(_FENCED.findall(text), 1)
        }

    def commands(self, block):
        """Return the lines of a block of shell commands, without comments."""
        lines = (_COMMENT.sub("", line).strip() for line in self.blocks[block].splitlines())
        return [line for line in lines if line]

    def inline_code(self):
        """Return all that stands between single backticks."""
        prose = _FENCED.sub("", self.text)
        return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose)]


def filled(line, placeholders):
    """Return a command with its placeholders replaced. Each must be there."""
    for placeholder, value in placeholders.items():
        assert placeholder in line
        line = line.replace(placeholder, str(value))
    return line


@dataclass(frozen=True)
class Shell:
    """A folder outside the checkout, with an installation of warifu on the PATH."""

    installation: Installation
    folder: Path

    def run(self, line, **variables):
        """Run a line that must succeed, with further environment variables, and return what it printed."""
        environment = self.installation.environment | {name: str(value) for name, value in variables.items()}
        return output_of(["bash", "-ec", line], cwd=self.folder, env=environment, timeout=600)

    def python(self, code):
        return self.installation.run_python("-c", code, cwd=self.folder)

    def in_background(self, line):
        """Return a context in which a command runs."""
        command = shlex.split(line.removesuffix("&"))
        return process(command, self.folder / "background.log", cwd=self.folder, env=self.installation.environment)
