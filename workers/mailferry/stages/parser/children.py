"""The parser's replaceable child processes. An email can crash one, or run it out of time, and harm nothing else."""

import asyncio
import ctypes
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mailferry.config.reading import Limits
from mailferry.errors import BadEmail, Outage
from mailferry.stages.parser import child
from mailferry.stages.parser.child import NUMBER
from mailferry.stages.parser.parsing import Job, Output

_NOT_BEGUN = 2**63
_MFD_CLOEXEC = 1


class Died(Exception):
    def __init__(self, place: int, status: int) -> None:
        self.place = place
        """Of the email it was parsing, within the job."""
        self.status = status
        self.out_of_time = status == -signal.SIGALRM

    def verdict(self, limits: Limits) -> BadEmail:
        if self.out_of_time:
            return BadEmail(
                "limit_parse_time", f"parsing took over limits.parse_time ({limits.parse_time:g} s). Raise it."
            )
        return BadEmail(
            "parser_crashed",
            f"parsing it crashed the process twice (status {self.status}). Its file is damaged, or needs more than "
            f"limits.parse_memory ({limits.parse_memory:,} bytes).",
        )


def _file_in_memory() -> int:
    """From libc, as builds of Python for old systems, such as conda-forge's, leave out os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"progress", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class _Child:
    def __init__(self, process: asyncio.subprocess.Process, progress: int) -> None:
        self.process = process
        self._progress = progress

    @classmethod
    async def start(cls) -> _Child:
        progress = _file_in_memory()
        os.ftruncate(progress, NUMBER.size)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", child.__name__, str(progress)),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,  # a library's warning or panic may quote mail
            pass_fds=[progress],
            start_new_session=True,
            limit=2**23,
        )
        return cls(process, progress)

    async def outputs(self, job: Job) -> AsyncIterator[Output]:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin and stdout
        os.pwrite(self._progress, NUMBER.pack(_NOT_BEGUN), 0)
        left = len(job.emails)
        try:
            frame = pickle.dumps(job)
            stdin.writelines([NUMBER.pack(len(frame)), frame])
            del frame
            while left:
                (length,) = NUMBER.unpack(await stdout.readexactly(NUMBER.size))
                output: Output = pickle.loads(await stdout.readexactly(length))
                left -= output.emails
                yield output
        except asyncio.IncompleteReadError, OSError, RuntimeError:
            status = await self.process.wait()
            (place,) = NUMBER.unpack(os.pread(self._progress, NUMBER.size, 0))
            if place == _NOT_BEGUN:
                raise Outage(f"a parsing process ended with status {status} before it began its work.") from None
            raise Died(place, status) from None

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        os.close(self._progress)
        await self.process.communicate()


class Children:
    def __init__(self, most: int) -> None:
        self._most = most
        self._turns = asyncio.Semaphore(most)
        self._idle: list[_Child] = []

    async def warm_up(self) -> None:
        self._idle += [await _Child.start() for _ in range(min(self._most, 2))]

    @asynccontextmanager
    async def working_on(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        """The outputs, which must all be taken. Taking them raises Died if the process does."""
        async with self._turns:
            while self._idle and self._idle[-1].process.returncode is not None:
                await self._idle.pop().stop()
            worker = self._idle.pop() if self._idle else await _Child.start()
            try:
                yield worker.outputs(job)
            except BaseException:
                await worker.stop()
                raise
            self._idle.append(worker)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().stop()
