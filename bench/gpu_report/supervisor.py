"""Runs a step's items in worker processes, and carries on past one that faults, dies or hangs."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import ROOT, records, source_environment
from bench.gpu_report.steps import ALWAYS_AGAIN, Step
from bench.gpu_report.worker import heading
from bench.records import Record

POLL_SECONDS = 0.2
MOST_DEATHS_IN_A_ROW = 3  # then the fault is hardly one item's


class Supervisor:
    def __init__(self, folder: Path, device: str, deadline: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.results, self.log = folder / "results.jsonl", folder / "log.txt"
        self.results.touch()
        self.device, self.deadline = device, deadline
        self.device_name = device
        self._earlier = len(records.load(self.results))
        self._stopped = threading.Event()

    def latest(self, step: Step, this_run: bool = False) -> dict[str, Record]:
        """The last record of each item that has one."""
        stored = records.load(self.results)[self._earlier * this_run :]
        return {
            each["key"]: each
            for each in stored
            if each.get("step") == step.name and each["key"] in step.items
        }

    def run(self, step: Step) -> None:
        """Items that passed in an earlier run are skipped, and those that failed there come last."""
        earlier = {} if step.name in ALWAYS_AGAIN else self.latest(step)
        keys = [key for key in step.items if key not in earlier]
        keys += [key for key, record in earlier.items() if "failure" in record]
        deadline = min(self.deadline, time.monotonic() + step.seconds)
        shares = [keys[first :: step.processes] for first in range(step.processes)]
        with ThreadPoolExecutor(step.processes) as pool:
            try:
                list(pool.map(lambda share: self._run_share(step, share, deadline), shares))
            except BaseException:
                self._stopped.set()
                raise

    def _run_share(self, step: Step, keys: list[str], deadline: float) -> None:
        deaths = 0
        while keys and deaths < MOST_DEATHS_IN_A_ROW and not self._is_over(deadline):
            death = self._run_worker(step._replace(items={key: step.items[key] for key in keys}), deadline)
            done = self.latest(step, this_run=True)
            progress = [key for key in keys if key in done]
            keys = keys[len(progress) :]
            deaths = 0 if progress else deaths + 1
            if keys and death:
                records.append(
                    self.results, heading(step, keys.pop(0), self.device_name) | {"failure": death}
                )

    def _run_worker(self, step: Step, deadline: float) -> str:
        """How it died; empty if it ended by itself, or if time ran out."""
        with tempfile.TemporaryFile() as order, self.log.open("a") as log:
            pickle.dump((step, self.device, self.device_name, self.results), order)
            order.seek(0)
            command = [sys.executable, "-u", "-X", "faulthandler", "-m", "bench.gpu_report.worker"]
            worker = subprocess.Popen(
                command,
                stdin=order,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=source_environment(),
                start_new_session=True,
            )
        try:
            return self._watch(worker, step, deadline)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)  # with all that it started
            worker.wait()

    def _watch(self, worker: subprocess.Popen, step: Step, deadline: float) -> str:
        finished, since = 0, time.monotonic()
        while worker.poll() is None:
            time.sleep(POLL_SECONDS)
            if (count := len(self.latest(step, this_run=True))) > finished:
                finished, since = count, time.monotonic()
            if time.monotonic() - since > step.patience:
                return f"no result within {step.patience:g} s"
            if self._is_over(deadline):
                return ""
        return f"its process ended with status {worker.returncode}" if worker.returncode else ""

    def _is_over(self, deadline: float) -> bool:
        return time.monotonic() > deadline or self._stopped.is_set()
