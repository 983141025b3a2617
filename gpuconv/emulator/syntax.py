"""Parses the text of a PTX module with one entry point."""

import re
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuconv.emulator.errors import EmulationError

# The system owns the first kilobyte of shared memory, so a kernel may not assume that its own starts at 0.
SHARED_START = 1024

_NOISE = re.compile(r"//[^\n]*|/\*.*?\*/|^[ \t]*\.(?:loc|file)\s[^\n]*", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{]*)\{")
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+)\s*:|([^;]*);)")
_INSTRUCTION = re.compile(r"(?:@(!?[\w%$]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*")
_VARIABLE = re.compile(
    r"\.(shared|local|const|global|param)\s+(?:\.align\s+(\d+)\s+)?\.[a-z]+(\d+)\s+"
    r"(?:\.ptr[.\w\s]*?\.align\s+\d+\s+)?([\w$%]+)\s*(?:\[(\d*)\])?\s*(?:=\s*\{?([^;}]*))?"
)
_SPECIAL = re.compile(r"%(?:n?(?:tid|ctaid)\.[xyz]|laneid|warpid|dynamic_smem_size)")
_WITHOUT_RESULT = ("bar", "bra", "brx", "nanosleep")


@dataclass(eq=False, slots=True)
class Register:
    name: str
    bits: int
    slot: int = -1
    temporary: bool = False  # lives within one basic block, so inactive lanes need not keep their values


class Negated(NamedTuple):
    predicate: Register


class Address(NamedTuple):
    base: Any
    offset: int


# A Register, Negated, Address, int, float, name of a variable or label, list of operands, or None for `_`.
Operand = Any


@dataclass(eq=False, slots=True)
class Instruction:
    text: str
    opcode: str
    operands: list[Operand]
    guard: Operand
    reads: list[Register]
    writes: list[Register]
    labels: ChainMap[str, Any]  # label -> position in the code, or the labels of a branch table


class Variable(NamedTuple):
    space: str
    offset: int


@dataclass
class Kernel:
    name: str
    required_threads: int | None
    max_threads: int | None
    code: list[Instruction] = field(default_factory=list)
    special: dict[str, Register] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    ends: dict[str, int] = field(default_factory=lambda: {"param": 0, "local": 0, "shared": SHARED_START})
    constants: bytearray = field(default_factory=bytearray)  # the module's .const and .global variables


def parse(ptx: str) -> Kernel:
    ptx = _NOISE.sub("", ptx)
    entries = list(_ENTRY.finditer(ptx))
    if len(entries) != 1:
        raise EmulationError(f"the PTX must have one .entry, not {len(entries)}")
    name, parameters, directives = entries[0].groups()
    kernel = Kernel(name, _thread_bound("reqntid", directives), _thread_bound("maxntid", directives))
    for parameter in _VARIABLE.finditer(parameters):
        _allocate(kernel, parameter)
    variables = _parse_body(kernel, ptx, entries[0].end())
    variables += [found for found in _VARIABLE.finditer(ptx, 0, entries[0].start()) if found[1] != "param"]
    # Dynamic shared memory, declared with empty brackets, follows all that is static.
    for variable in sorted(variables, key=lambda found: found[5] == ""):
        _allocate(kernel, variable)
    return kernel


def _thread_bound(directive: str, text: str) -> int | None:
    found = re.search(rf"\.{directive}\s+(\d+)", text)
    return int(found[1]) if found else None


def _allocate(kernel: Kernel, declaration: re.Match[str]) -> None:
    space, alignment, bits, name, length, initial = declaration.groups()
    width = int(bits) // 8
    size = width * (1 if length is None else int(length or 0))
    end = kernel.ends.get(space, len(kernel.constants))
    offset = end + -end % int(alignment or width)
    if space in kernel.ends:
        kernel.variables[name] = Variable(space, offset)
        kernel.ends[space] = offset + size
    else:
        kernel.variables[name] = Variable("const", offset)
        values = [int(_number(item.strip())) % 256**width for item in initial.split(",")] if initial else []
        data = b"".join(value.to_bytes(width, "little") for value in values)
        kernel.constants += bytes(offset - end) + data.ljust(size, b"\0")


def _number(text: str) -> int | float:
    """A literal; hexadecimal floats come back as their bits."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    return float(text) if "." in text else int(text.rstrip("U"), 0)


class _Scope:
    """The names declared between one pair of braces."""

    def __init__(self, kernel: Kernel, outer: "_Scope | None") -> None:
        self.kernel, self.outer = kernel, outer
        self.labels: ChainMap[str, Any] = outer.labels.new_child() if outer else ChainMap()
        self.registers: dict[str, Register] = {}
        self.families: dict[str, int] = {}  # `%r<9>` declares %r0 to %r8

    def declare(self, statement: str) -> None:
        kind, names = statement.removeprefix(".reg").split(None, 1)
        bits = 1 if kind == ".pred" else 32 if kind.endswith("x2") else int(kind.lstrip(".bsuf"))
        for name in names.replace(" ", "").split(","):
            if "<" in name:
                self.families[name.partition("<")[0]] = bits
            else:
                self.registers[name] = Register(name, bits)

    def find(self, name: str) -> Register | str:
        if name in self.registers:
            return self.registers[name]
        if bits := self.families.get(name.rstrip("0123456789")):
            return self.registers.setdefault(name, Register(name, bits))
        if self.outer:
            return self.outer.find(name)
        if _SPECIAL.fullmatch(name):
            return self.kernel.special.setdefault(name, Register(name, 32))
        return name

    def operand(self, text: str, seen: list[Register]) -> Operand:
        text = text.strip()
        if text[0] == "{" or "|" in text:
            return [self.operand(item, seen) for item in re.split(r"[,|]", text.strip("{}"))]
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            return Address(self.operand(base, seen), int(offset.strip() or "0", 0))
        if text[0] == "!":
            return Negated(self.operand(text[1:], seen))
        if text[0] in "-0123456789":
            return _number(text)
        if text == "_":
            return None
        found = self.find(text)
        if isinstance(found, Register):
            seen.append(found)
        return found

    def instruction(self, statement: str) -> Instruction:
        parts = _INSTRUCTION.fullmatch(statement)
        if not parts:
            raise ValueError(statement)
        reads: list[Register] = []
        writes: list[Register] = []
        guard = parts[1] and self.operand(parts[1], reads)
        operands: list[Operand] = []
        for text in _OPERAND.findall(parts[3]):
            is_result = not operands and text[0] != "[" and not parts[2].startswith(_WITHOUT_RESULT)
            operands.append(self.operand(text, writes if is_result else reads))
        if parts[2].startswith("wgmma"):
            reads += writes
        return Instruction(statement, parts[2], operands, guard, reads, writes, self.labels)


def _parse_body(kernel: Kernel, ptx: str, position: int) -> list[re.Match[str]]:
    """Fills in the kernel's code, and returns the variables that its body declares."""
    scope: _Scope | None = _Scope(kernel, None)
    variables, last_label = [], ""
    while scope:
        found = _STATEMENT.match(ptx, position)
        if not found:
            raise EmulationError(f"{kernel.name}: the PTX ends inside the kernel")
        position = found.end()
        brace, label, statement = found.groups()
        try:
            if brace:
                scope = _Scope(kernel, scope) if brace == "{" else scope.outer
            elif label:
                scope.labels[label], last_label = len(kernel.code), label
            elif statement.startswith(".reg"):
                scope.declare(statement)
            elif statement.startswith(".branchtargets"):
                scope.labels[last_label] = statement.replace(",", " ").split()[1:]
            elif variable := _VARIABLE.match(statement):
                variables += [variable] if variable[1] != "param" else []
            elif statement and not statement.startswith(".pragma"):
                kernel.code.append(scope.instruction(statement))
        except ValueError:
            raise EmulationError(f"{kernel.name}: cannot parse `{statement}`") from None
    return variables
