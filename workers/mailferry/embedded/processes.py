"""Finds and ends processes by a mark on their command line.

Nothing trusts a recorded process id: after a crash or a reboot it may belong to anything.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def find(mark: str) -> list[int]:
    """The live processes with an argument that begins with `mark`."""
    wanted = b"\0" + os.fsencode(mark)
    found = []
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with suppress(OSError):
                if wanted in b"\0" + (entry / "cmdline").read_bytes():
                    found.append(int(entry.name))
    return found


def send(mark: str, signal_number: signal.Signals) -> None:
    for pid in find(mark):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal_number)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
