"""A parsing process: jobs in on stdin and outputs on stdout, each a length and a pickle, under a reader's caps."""

import mmap
import os
import pickle
import resource
import signal
import struct
import sys
from time import monotonic

from mailferry.stages.parser.parsing import Job, parse
from mailferry.stages.runtime import tune_for_batches

NUMBER = struct.Struct("Q")
_GRACE = 0.01  # seconds by which an alarm may be late, so that quick emails can share one


def main(progress_descriptor: int) -> None:
    # The parent decides when to stop, by closing stdin, which also happens if it is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold mail
    jobs, outputs = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    progress = mmap.mmap(progress_descriptor, NUMBER.size)
    tune_for_batches()
    while jobs.read(NUMBER.size):
        job: Job = pickle.load(jobs)
        _cap_memory(job.reader.limits.parse_memory)
        clocks = _Clocks(job, progress)
        for output in parse(job, clocks.turn_to):
            clocks.stop()
            frame = pickle.dumps(output)
            outputs.write(NUMBER.pack(len(frame)))
            outputs.write(frame)
            outputs.flush()
        _cap_memory(resource.RLIM_INFINITY)
        del job


class _Clocks:
    """Tells the parent which email is in hand, and runs that email's clock. SIGALRM kills, even inside C code."""

    def __init__(self, job: Job, progress: mmap.mmap) -> None:
        self._progress = progress
        self._left = [job.reader.limits.parse_time] * (len(job.emails) + 1)  # the extra one stands for no email
        self._in_hand = -1
        self._due = self._alarm = 0.0

    def turn_to(self, place: int) -> None:
        NUMBER.pack_into(self._progress, 0, place)
        now = monotonic()
        self._left[self._in_hand], self._in_hand = self._due - now, place
        self._due = due = now + self._left[place]
        if not due <= self._alarm <= due + _GRACE:
            self._alarm = due + _GRACE
            signal.setitimer(signal.ITIMER_REAL, max(self._alarm - now, _GRACE))

    def stop(self) -> None:
        """Between two emails."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._alarm = 0


def _cap_memory(limit: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    unlimited = resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_DATA, (limit if hard == unlimited or unlimited != limit < hard else hard, hard))


if __name__ == "__main__":
    main(int(sys.argv[1]))
