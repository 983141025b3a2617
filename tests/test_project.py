"""The direction of imports, and the examples in the documentation."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A part may import itself and those below it.
STACK = [
    "__main__ __init__ torch nn",
    "benchmarking environment filters signals",
    "conv_transpose explanation",
    "conv pool devices",
    "dispatch",
    "selection",
    "arrays",
    "runtime describe",
    "planner emulator",
    "problem",
]
DEPTH = {part: depth for depth, parts in enumerate(STACK) for part in parts.split()}


def gpuconv_parts_imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *parts = (prefix + alias.name).split(".")
                if package == "gpuconv":
                    yield from parts[:1] or ["__init__"]


def test_imports_run_one_way():
    upward = {
        (str(path.relative_to(ROOT)), imported)
        for path in (ROOT / "gpuconv").rglob("*.py")
        for part in [path.relative_to(ROOT).parts[1].removesuffix(".py")]
        for imported in gpuconv_parts_imported(path)
        if imported != part and DEPTH.get(imported, 0) < DEPTH[part]
    }
    assert not upward
    assert not [path for path in (ROOT / "kernels").rglob("*.py") if any(gpuconv_parts_imported(path))]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/filters.md", "docs/nn.md", "docs/pytorch.md"]
)
def test_documented_examples_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks), page, "exec"), {})
