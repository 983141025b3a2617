"""The memory through which CPU threads share a plan, in 64-bit words.

A job is a header, then a row for each launch, a row for each thread's range, and the launches' arguments.
A crew is a row for each thread: its seat. The caller has seat 0, and the workers have the others.
"""

import dataclasses
from typing import NamedTuple

from gpuconv_kernels.spec import CpuKernel

ROW_WORDS = 16  # two cache lines, as CPUs fetch them in pairs
ROW_BYTES = 8 * ROW_WORDS
SCRATCH_HEADER_WORDS = 8  # zero when a thread starts on a launch

# The header, in which SCRATCH is an offset. TEAM is 0, or the GOMP_parallel that is to call JOIN.
LAUNCHES, THREADS, SCRATCH, SCRATCH_STRIDE, CANCELLED, LEAD_CORE, TEAM, JOIN = range(8)
JOINED, INVITATION = 8, 9  # a count of the team's threads, and the words of an Invitation
ENTRY, ARGUMENTS, ITEMS, ITEM_NANOSECONDS = range(4)  # a launch; ARGUMENTS is an offset
FINISHED = 8  # its count of items done
CLAIMED, ITEM_BITS = 0, 40  # a range: the launch's number, above the count of its claimed items


class Seat(NamedTuple):
    number: int
    crew: int  # the address of seat 0
    alarm: int  # a held lock on which the worker sleeps


ALARM = Seat._fields.index("alarm")
MAILBOX, ASLEEP = 8, 9  # the mailbox holds 0, the address of a job on offer, or that plus TAKEN
TAKEN = 1


class Invitation(NamedTuple):
    job: int
    crew: int
    caller: int  # the identity of its thread
    interpreter: int


@dataclasses.dataclass(frozen=True)
class Lead(CpuKernel):
    """Runs the job whose address is its item. Called with the GIL; a signal handler may raise from it."""

    body = "gpuconv_kernels.cpu.crew:lead"
    Args = Seat


@dataclasses.dataclass(frozen=True)
class Serve(CpuKernel):
    """The whole life of a worker thread."""

    body = "gpuconv_kernels.cpu.crew:serve"
    Args = Seat


@dataclasses.dataclass(frozen=True)
class Join(CpuKernel):
    """The share of a job that one thread of an OpenMP team does."""

    body = "gpuconv_kernels.cpu.crew:join"
    Args = Invitation
