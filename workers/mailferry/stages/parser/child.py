"""A parsing process: jobs in on stdin and outputs on stdout, each a length and a pickle, under a reader's caps."""

import mmap
import os
import pickle
import resource
import signal
import struct
import sys
from collections.abc import Callable

from mailferry.stages.parser.parsing import Job, parse
from mailferry.stages.runtime import tune_for_batches

NUMBER = struct.Struct("Q")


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
        for output in parse(job, _timekeeper(job, progress)):
            signal.setitimer(signal.ITIMER_REAL, 0)
            frame = pickle.dumps(output)
            outputs.write(NUMBER.pack(len(frame)))
            outputs.write(frame)
            outputs.flush()
        _cap_memory(resource.RLIM_INFINITY)
        del job


def _timekeeper(job: Job, progress: mmap.mmap) -> Callable[[int], None]:
    """Tells the parent which email is in hand, and runs that email's clock. SIGALRM kills, even inside C code."""
    left, in_hand = [job.reader.limits.parse_time] * (len(job.emails) + 1), -1  # the extra one stands for no email

    def turn_to(place: int) -> None:
        nonlocal in_hand
        if place != in_hand:
            NUMBER.pack_into(progress, 0, place)
            left[in_hand], in_hand = signal.setitimer(signal.ITIMER_REAL, left[place])[0], place

    return turn_to


def _cap_memory(limit: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    unlimited = resource.RLIM_INFINITY
    resource.setrlimit(resource.RLIMIT_DATA, (limit if hard == unlimited or unlimited != limit < hard else hard, hard))


if __name__ == "__main__":
    main(int(sys.argv[1]))
