"""How CPU threads run a plan: each claims items of one launch after another.

A thread starts on a range of items of its own, and then helps with the others'. So neighbouring items, which
share cache lines, seldom part.

The caller offers its job to idle workers and starts at once. At the end it withdraws the offers that
nobody took, and waits only for the workers that did. Sleeping uses CPython's own portable locks.

A library with an OpenMP team lends that instead. Its threads spin for milliseconds after each of the
library's operations, on the very cores that the workers would need.
"""

import sys
from collections.abc import Callable

from numba import types

from gpuconv_kernels.cpu.atomics import (
    call_entry,
    call_on_team,
    clear,
    compare_exchange,
    exchange,
    fetch_add,
    pause,
    read,
)
from gpuconv_kernels.cpu.helpers import inline
from gpuconv_kernels.cpu.specs import crew as layout
from gpuconv_kernels.cpu.specs.crew import ROW_BYTES, Invitation, Join, Lead, Seat, Serve

SPINS = 2048  # pauses before a thread sleeps: 30 to 100 microseconds, which spans the gap between layers
NAP_MICROSECONDS = 20
CLAIMS_PER_RANGE = 4  # a claim is this fraction of what is left of a range
POLL_NANOSECONDS = 30_000_000  # of estimated work between looks for Ctrl-C
FOREVER = -1

_word, _int = types.int64, types.int32
_acquire = types.ExternalFunction("PyThread_acquire_lock_timed", _int(_word, _word, _int))
_release = types.ExternalFunction("PyThread_release_lock", types.void(_word))
_release_gil = types.ExternalFunction("PyEval_SaveThread", _word())
_take_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(_word))
_run_signal_handlers = types.ExternalFunction("PyErr_CheckSignals", _int())
_this_thread = types.ExternalFunction("PyThread_get_thread_ident", _word())
_get_core = types.ExternalFunction("sched_getcpu", _int())
_get_affinity = types.ExternalFunction("sched_getaffinity", _int(_int, _word, _word))
_set_affinity = types.ExternalFunction("sched_setaffinity", _int(_int, _word, _word))
_HAS_AFFINITY = sys.platform == "linux"
_AFFINITY_BYTES = 1024


@inline
def _scratch(seat: Seat, job: int) -> int:
    return job + read(job, layout.SCRATCH) + seat.number * read(job, layout.SCRATCH_STRIDE)


@inline
def _leave_core(core: int, mask: int) -> None:
    """Linux may wake a worker on the caller's core and leave both there for seconds, beside an idle one."""
    if core >= 0 and _get_core() == core and _get_affinity(0, _AFFINITY_BYTES, mask) == 0:
        word = read(mask, core >> 6)
        exchange(mask, core >> 6, word & ~(1 << (core & 63)))
        _set_affinity(0, _AFFINITY_BYTES, mask)  # refused if no other core is allowed
        exchange(mask, core >> 6, word)
        _set_affinity(0, _AFFINITY_BYTES, mask)


@inline
def _back_off(crew: int, spins: int) -> int:
    """Waits a little for another thread, which may need this very core."""
    if spins < 4 * SPINS:
        pause()
    else:
        _acquire(read(crew, layout.ALARM), NAP_MICROSECONDS, 0)  # nobody rings seat 0's alarm
    return spins + 1


@inline
def _wake_others(seat: Seat, threads: int) -> None:
    for number in range(2 * seat.number + 1, min(2 * seat.number + 3, threads)):  # waking spreads as a tree
        other = seat.crew + number * ROW_BYTES
        if exchange(other, layout.ASLEEP, 0):
            _release(read(other, layout.ALARM))


@inline
def _claim(job: int, index: int, items: int, owner: int) -> tuple[int, int]:
    """The next items of a thread's range in a launch; none if it is used up."""
    threads, row = read(job, layout.THREADS), job + (1 + read(job, layout.LAUNCHES) + owner) * ROW_BYTES
    start, end = items * owner // threads, items * (owner + 1) // threads
    while True:
        seen = read(row, layout.CLAIMED)
        first = start + max(0, seen - (index << layout.ITEM_BITS))  # past the end if a later launch has begun
        if first >= end:
            return 0, 0
        last = end if threads == 1 else first + max(1, (end - first) // CLAIMS_PER_RANGE)
        if compare_exchange(row, layout.CLAIMED, seen, (index << layout.ITEM_BITS) + last - start) == seen:
            return first, last


@inline
def _work(seat: Seat, job: int, interpreter: int) -> None:
    """Does one thread's share of a job. Only the caller has an `interpreter` state, to poll for signals."""
    threads, scratch, unpolled = read(job, layout.THREADS), _scratch(seat, job), 0
    for index in range(read(job, layout.LAUNCHES)):
        launch = job + (index + 1) * ROW_BYTES
        entry, arguments = read(launch, layout.ENTRY), job + read(launch, layout.ARGUMENTS)
        items, cost = read(launch, layout.ITEMS), read(launch, layout.ITEM_NANOSECONDS)
        for word in range(layout.SCRATCH_HEADER_WORDS):
            clear(scratch, word)

        owner, done = seat.number, 0
        while owner < seat.number + threads:
            first, last = _claim(job, index, items, owner % threads)
            for item in range(first, last):
                call_entry(entry, arguments, item, scratch)
                unpolled += cost
                if interpreter and unpolled >= POLL_NANOSECONDS:
                    unpolled = 0
                    _take_gil(interpreter)
                    exchange(job, layout.CANCELLED, _run_signal_handlers())
                    _release_gil()
                if read(job, layout.CANCELLED):
                    return
            owner, done = owner + (first == last), done + last - first

        spins, is_last = 0, index + 1 == read(job, layout.LAUNCHES)
        if not is_last:
            fetch_add(launch, layout.FINISHED, done)
        while not is_last and read(launch, layout.FINISHED) < items:
            if read(job, layout.CANCELLED):
                return
            spins = _back_off(seat.crew, spins)


@inline
def _run_on_crew(seat: Seat, job: int, interpreter: int) -> None:
    workers = range(seat.crew + ROW_BYTES, seat.crew + read(job, layout.THREADS) * ROW_BYTES, ROW_BYTES)
    for worker in workers:
        compare_exchange(worker, layout.MAILBOX, 0, job)  # fails if it serves another caller
    _wake_others(seat, read(job, layout.THREADS))
    _work(seat, job, interpreter)
    for worker in workers:
        spins = 0
        while compare_exchange(worker, layout.MAILBOX, job, 0) == job + layout.TAKEN:
            spins = _back_off(seat.crew, spins)


@inline
def _run_on_team(seat: Seat, job: int, interpreter: int) -> None:
    invitation, words = job + 8 * layout.INVITATION, (job, seat.crew, _this_thread(), interpreter)
    for index in range(len(words)):
        exchange(invitation, index, words[index])
    call_on_team(read(job, layout.TEAM), read(job, layout.JOIN), invitation)


def lead(config: Lead) -> Callable:
    def body(seat: Seat, job: int, unused: int) -> None:
        interpreter = _release_gil()
        if _HAS_AFFINITY:
            exchange(job, layout.LEAD_CORE, _get_core())
        if read(job, layout.TEAM):
            _run_on_team(seat, job, interpreter)
        else:
            _run_on_crew(seat, job, interpreter)
        _take_gil(interpreter)

    return body


def join(config: Join) -> Callable:
    def body(invitation: Invitation, unused: int, unused_too: int) -> None:
        job, is_caller = invitation.job, _this_thread() == invitation.caller
        seat = Seat(0 if is_caller else 1 + fetch_add(job, layout.JOINED, 1), invitation.crew, 0)
        if seat.number < read(job, layout.THREADS):
            if _HAS_AFFINITY and not is_caller:
                _leave_core(read(job, layout.LEAD_CORE), _scratch(seat, job))
            _work(seat, job, invitation.interpreter if is_caller else 0)

    return body


def serve(config: Serve) -> Callable:
    def body(seat: Seat, unused: int, unused_too: int) -> None:
        own, spins = seat.crew + seat.number * ROW_BYTES, 0
        while True:
            job = read(own, layout.MAILBOX)
            if job and compare_exchange(own, layout.MAILBOX, job, job + layout.TAKEN) == job:
                if _HAS_AFFINITY:
                    _leave_core(read(job, layout.LEAD_CORE), _scratch(seat, job))
                _wake_others(seat, read(job, layout.THREADS))
                _work(seat, job, 0)
                exchange(own, layout.MAILBOX, 0)
                spins = 0
            elif spins < SPINS:
                pause()
                spins += 1
            else:
                # Whoever clears ASLEEP rings the alarm, unless it is this thread, for an offer just made.
                exchange(own, layout.ASLEEP, 1)
                if not (read(own, layout.MAILBOX) and exchange(own, layout.ASLEEP, 0)):
                    _acquire(seat.alarm, FOREVER, 0)
                spins = 0

    return body
