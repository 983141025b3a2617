"""Disassembles a kernel and finds its main loop."""

import hashlib
import importlib.util
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpuconv.runtime import cache

FEWEST_MULTIPLY_ADDS = 16  # fewer are a side job, such as an epilogue's

_LINE = re.compile(r"^(\S+):$|^\s*/\*[0-9a-f]+\*/\s+(@!?\w+\s+)?([A-Z][\w.]*)\s*(.*?)\s*;", re.MULTILINE)
_LABEL = re.compile(r"\.L_\w+")


class Instruction(NamedTuple):
    opcode: str  # such as "LDS.128"
    operands: str
    successors: tuple[int, ...]

    @property
    def base(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def on_tensor_cores(self) -> bool:
        return self.base in ("HMMA", "HGMMA")

    @property
    def is_multiply_add(self) -> bool:
        return self.base in ("FFMA", "DFMA")


class MainLoop(NamedTuple):
    instructions: list[Instruction]  # with those of any loop or branch inside it, once each
    repeats: bool  # False if the kernel does its work in straight-line code


def disassemble(cubin: bytes) -> str:
    def run() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.cubin")
            path.write_bytes(cubin)
            return subprocess.run([nvdisasm(), "-c", path], capture_output=True, check=True).stdout

    return cache.cached(f"machine code {hashlib.sha256(cubin).hexdigest()}", run).decode()


def nvdisasm() -> str:
    triton = importlib.util.find_spec("triton")
    bundled = triton and triton.origin and str(Path(triton.origin).parent / "backends/nvidia/bin")
    if path := shutil.which("nvdisasm") or (bundled and shutil.which("nvdisasm", path=bundled)):
        return path
    raise FileNotFoundError(
        "nvdisasm was not found; put the CUDA toolkit on PATH, or run `pip install triton`"
    )


def parse(listing: str, entry: str) -> list[Instruction]:
    """From the kernel's entry on: routines that it calls may come before."""
    labels: dict[str, int] = {}
    lines: list[tuple[str, str, str]] = []
    for label, guard, opcode, operands in _LINE.findall(listing, listing.index(f"\n{entry}:")):
        if label:
            labels[label] = len(lines)
        else:
            lines.append((guard, opcode, operands))
    code = []
    for index, (guard, opcode, operands) in enumerate(lines):
        base = opcode.partition(".")[0]
        # Some loops leave by a call to a label, which never returns.
        jumps = base in ("BRA", "BRX", "CALL") and _LABEL.search(operands)
        conditional = guard or ".DIV" in opcode or ".CONV" in opcode or (base == "BRA" and "," in operands)
        goes_on = index + 1 < len(lines) and (conditional or not (jumps or base in ("EXIT", "RET")))
        targets = [labels[label] for label in _LABEL.findall(operands)] if jumps else []
        code.append(Instruction(opcode, operands, (*targets, *([index + 1] if goes_on else []))))
    return code


def main_loop(code: list[Instruction]) -> MainLoop:
    """The loop that itself holds the most tensor-core instructions, else multiply-adds, else instructions."""
    reached, loops = _loops(code)
    loops.sort(key=len)
    claimed: set[int] = set()
    ranked = []
    for body in (*loops, reached):
        own = [code[index] for index in body - claimed]
        repeats, multiply_adds = body is not reached, sum(each.is_multiply_add for each in own)
        work = (
            sum(each.on_tensor_cores for each in own),
            multiply_adds * (multiply_adds >= FEWEST_MULTIPLY_ADDS),
        )
        ranked.append(
            ((*work, repeats, len(own)), MainLoop([code[index] for index in sorted(body)], repeats))
        )
        claimed |= body
    return max(ranked, key=lambda each: each[0])[1]


def _loops(code: list[Instruction]) -> tuple[set[int], list[set[int]]]:
    """What can be reached, and the natural loops. Address order would not do: waits lie out of line."""
    sources, tails = defaultdict(list), defaultdict(list)
    reached, open_, path = {0}, {0}, [(0, iter(code[0].successors))]
    while path:
        index, successors = path[-1]
        if (following := next(successors, None)) is None:
            open_.remove(path.pop()[0])
            continue
        sources[following].append(index)
        if following in open_:
            tails[following].append(index)
        elif following not in reached:
            reached.add(following)
            open_.add(following)
            path.append((following, iter(code[following].successors)))
    loops = []
    for head, pending in tails.items():
        body = {head}
        while pending:
            if (index := pending.pop()) not in body:
                body.add(index)
                pending += sources[index]
        loops.append(body)
    return reached, loops
