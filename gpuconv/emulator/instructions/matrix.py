"""Warp-wide matrix instructions: ldmatrix, stmatrix and mma.sync."""

from functools import cache

import numpy as np

from gpuconv.emulator import native
from gpuconv.emulator.decode import TYPES, Step, address_reader, instruction, rows_reader, rows_writer
from gpuconv.emulator.errors import Fault
from gpuconv.emulator.machine import Machine
from gpuconv.emulator.memory import WINDOWS
from gpuconv.emulator.races import BY_WARP
from gpuconv.emulator.syntax import Instruction

_MATRICES = (
    "(?:.sync|.aligned|.m8n8|.x(?P<count>[124])|(?P<transposed>.trans)|(?P<shared>.shared(?:::cta)?))+.b16"
)


def _transpose(fragments: np.ndarray) -> np.ndarray:
    """Transposes the 8x8 matrices of 16-bit elements that each warp holds in each register."""
    matrices = np.ascontiguousarray(fragments).view(np.uint16).reshape(-1, 8, 8)
    return matrices.transpose(0, 2, 1).reshape(len(fragments), -1).view(np.uint32)


def to_fragments(rows: np.ndarray, count: int, transposed: bool) -> np.ndarray:
    """Deals 16-byte rows, as [word, (warp, matrix, row)], to lanes: lane 4g + t gets word t of row g."""
    fragments = rows.reshape(4, -1, count, 8).transpose(2, 1, 3, 0).reshape(count, -1)
    return _transpose(fragments) if transposed else fragments


def _row_addresses(
    m: Machine, addresses: np.ndarray, count: int, shared: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The first eight lanes of a warp address the rows of the first matrix, and so on."""
    m.require_teams(32)
    lanes = m.active.lanes
    if count < 4:
        lanes, addresses = (values.reshape(-1, 32)[:, : 8 * count].ravel() for values in (lanes, addresses))
    return lanes, addresses if shared else addresses - np.uint64(WINDOWS["shared"])


@instruction(f"ldmatrix{_MATRICES}")
def load_matrices(op: Instruction, count: str, transposed: str | None, shared: str | None) -> Step:
    write, address = rows_writer(op, op.operands[0]), address_reader(op.operands[1], shared and "shared")

    def run(m: Machine) -> None:
        lanes, addresses = _row_addresses(m, address(m), int(count), bool(shared))
        rows = m.shared.load(lanes, addresses, TYPES["b32"], 4, BY_WARP)
        write(m, to_fragments(rows, int(count), bool(transposed)))

    return run


@instruction(f"stmatrix{_MATRICES}", since=90)
def store_matrices(op: Instruction, count: str, transposed: str | None, shared: str | None) -> Step:
    address, read = address_reader(op.operands[0], shared and "shared"), rows_reader(op.operands[1], "b32")

    def run(m: Machine) -> None:
        lanes, addresses = _row_addresses(m, address(m), int(count), bool(shared))
        fragments = _transpose(read(m)) if transposed else read(m)
        rows = fragments.reshape(int(count), -1, 8, 4).transpose(3, 1, 0, 2).reshape(4, -1)
        m.shared.store(lanes, addresses, np.ascontiguousarray(rows))

    return run


@cache
def _values_of_halves(kind: str) -> np.ndarray:
    if kind == "tf32":
        return np.empty(0, np.float32)
    return np.arange(2**16, dtype=np.uint16).view(TYPES[kind]).astype(np.float32)


def multiply(m: Machine, a: np.ndarray, b: np.ndarray, c: np.ndarray, kind: str) -> None:
    """c += a @ b, on the fragments of whole warps."""
    native.multiply_fragments(a, b, c, _values_of_halves(kind))
    m.counts.tensor_instructions += c.shape[1] // 32
    m.counts.tensor_multiply_adds += c.size * len(a) * (2 if kind == "tf32" else 4)


_MMA = "mma.sync.aligned.m16n8k(?P<depth>{}).row.col.f32.(?P<kind>{}).(?P=kind).f32"


@instruction(_MMA.format("8", "f16"))
@instruction(_MMA.format("16", "f16"), since=80)
@instruction(_MMA.format("8|16", "bf16"), since=80)
@instruction(_MMA.format("4|8", "tf32"), since=80)
def multiply_accumulate(op: Instruction, depth: str, kind: str) -> Step:
    result, a, b, c = op.operands
    steps = int(depth) // (4 if kind == "tf32" else 8)
    if [len(fragment) for fragment in op.operands] != [4, 2 * steps, steps, 4]:
        raise Fault("the fragments do not have the sizes that this shape needs")
    read, write = rows_reader([*a, *b, *c], "b32"), rows_writer(op, result)

    def run(m: Machine) -> None:
        m.require_teams(32)
        rows = read(m)
        total = rows[3 * steps :].copy()
        multiply(m, rows[: 2 * steps], rows[2 * steps : 3 * steps], total, kind)
        write(m, total)

    return run
