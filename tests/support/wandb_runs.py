"""Read an offline W&B run back. Its log is a private format: LevelDB blocks of protobufs."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7
_WHOLE, _LAST = 1, 4


@dataclass
class OfflineRun:
    folder: Path
    started_ns: int = 0
    name: str = ""
    project: str = ""
    group: str = ""
    job_type: str = ""
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)

    def table(self, name):
        (path,) = self.folder.glob(f"files/media/table/{name}_*.json")
        table = json.loads(path.read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def offline_runs(output_dir="outputs"):
    """In the order they started. A folder's name has only the second, and then a random id."""
    logs = Path(output_dir).glob("wandb/offline-run-*/*.wandb")
    return sorted(map(_read, logs), key=lambda run: run.started_ns)


def _read(log):
    run = OfflineRun(log.parent)
    for entry in _entries(log.read_bytes()):
        match entry.WhichOneof("record_type"):
            case "run":
                run.started_ns = entry.run.start_time.ToNanoseconds()
                run.name, run.project = entry.run.display_name, entry.run.project
                run.group, run.job_type = entry.run.run_group, entry.run.job_type
                run.config |= _values(entry.run.config.update)
            case "history":
                run.history.append(_values(entry.history.item))
            case "summary":
                run.summary |= _values(entry.summary.update)
            case "exit":
                run.exit_code = entry.exit.exit_code
    return run


def _entries(data):
    at, pending = _HEADER, b""
    while at + _HEADER <= len(data):
        if (room := -at % _BLOCK) and room < _HEADER:
            at += room
            continue
        size, kind = struct.unpack_from("<HB", data, at + 4)
        at += _HEADER + size
        pending += data[at - size : at]
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
