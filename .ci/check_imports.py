"""Checks that each folder imports only those below it, and that no service imports another."""

import ast
import sys
from pathlib import Path

LAYERS = [
    ["schemas"], ["sharing"], ["learning"], ["tables"], ["brokers"], ["coordinator", "workers", "csp_gateway"],
    ["local"], ["client"], ["research"], ["cli"],
]  # fmt: skip
LEVEL = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}


def imported(path: Path) -> list[tuple[int, list[str]]]:
    """Each import's line and dotted name, with relative ones written out from `warifu`."""
    found = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found += [(node.lineno, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ["warifu", *path.parts][: -node.level] if node.level else []
            module = node.module.split(".") if node.module else []
            found += [(node.lineno, [*base, *module, alias.name]) for alias in node.names]
    return found


faults = []
for folder, level in LEVEL.items():
    for path in Path(folder).rglob("*.py"):
        for line, name in imported(path):
            upward = name[0] == "warifu" and name[1] != folder and LEVEL[name[1]] >= level
            if upward or (name[0] == "pika" and path.parent != Path("brokers/rabbit")) or name[0] == "pickle":
                faults.append(f"{path}:{line} must not import {'.'.join(name)}")
print("\n".join(faults) or "The import order holds.")
sys.exit(bool(faults))
