"""Stored results: JSON Lines, one record a line, each with a "kind"."""

import datetime
import importlib.metadata
import json
import platform
import re
from pathlib import Path
from typing import Any

from bench import ROOT
from gpuconv.environment import environment

Record = dict[str, Any]

_CPU_INFO = Path("/proc/cpuinfo")
_FOLDER = re.compile(r"(?<![\w.)\]])/(?:[\w.+@-]+/)+")


def append(path: Path, record: Record) -> None:
    """Folders are left out of any message, since they are this machine's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    line = _FOLDER.sub("", json.dumps(_rounded(record)).replace(f"{ROOT}/", ""))
    with path.open("ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        unfinished = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * unfinished + line.encode() + b"\n")  # one write, as several processes may append


def load(path: Path) -> list[Record]:
    """A line that a killed process left unfinished is skipped."""
    records = []
    for line in path.read_text(encoding="utf-8").splitlines():
        try:
            records.append(json.loads(line))
        except json.JSONDecodeError:
            continue
    return [record for record in records if isinstance(record, dict) and "kind" in record]


def failure(error: Exception) -> Record:
    return {"failure": f"{type(error).__name__}: {error}"}


def machine_record() -> Record:
    """The hardware and versions."""
    found = environment()
    del found["cache"]
    model = re.search(r"model name\s*: (.*)", _CPU_INFO.read_text()) if _CPU_INFO.exists() else None
    others = (
        importlib.metadata.distributions(name=name)
        for name in ("onnxruntime", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    )
    found["packages"] += "".join(f", {each.name} {each.version}" for named in others for each in named)
    processor = model[1] if model else platform.processor()
    return {"kind": "machine", "date": datetime.date.today().isoformat(), "processor": processor, **found}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value
