"""Runs the workers of one machine as child processes, and leaves none behind."""

import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from mailferry.errors import ExitCode

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TIME_TO_FINISH = 20
_PR_SET_PDEATHSIG = 1


def supervise(workers: Mapping[str, Callable[[], int]], until: Callable[[], int] | None = None) -> int:
    """Restarts workers that die. Ends on KeyboardInterrupt, when one is misconfigured, or when `until` returns."""
    gc.freeze()  # the children are forked, so that the imports are paid for once and their memory stays shared
    running = {name: _start(name, work) for name, work in workers.items()}
    ending = [_start("until", until)] if until else []
    try:
        while True:
            # Not endless: Python acts on a signal that came just before a wait only once the wait is over.
            wait([process.sentinel for process in (*running.values(), *ending)], timeout=1)
            for process in ending:
                if process.exitcode is not None:
                    return process.exitcode if process.exitcode >= 0 else ExitCode.OUTAGE
            for name, process in running.items():
                if process.exitcode == ExitCode.MISCONFIGURED:
                    return ExitCode.MISCONFIGURED
                if process.exitcode is not None:
                    time.sleep(1)  # also lets a Ctrl-C that reached the worker first reach us
                    log.warning("the %s ended with status %d. Starting another.", name, process.exitcode)
                    running[name] = _start(name, workers[name])
    finally:
        _stop([*running.values(), *ending])


def end_with_parent() -> None:
    """For a child process, in case its parent is killed outright."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _start(name: str, work: Callable[[], int]) -> BaseProcess:
    supervisor = os.getpid()

    def child() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        end_with_parent()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        sys.exit(int(work()) if os.getppid() == supervisor else 0)

    process = multiprocessing.get_context("fork").Process(target=child, name=name)
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    process.start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    return process


def _stop(processes: list[BaseProcess]) -> None:
    """A second Ctrl-C does not wait for the work in hand; the broker takes it back."""
    try:
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _TIME_TO_FINISH
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()
