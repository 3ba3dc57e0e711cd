"""Writes one email for each crash point, each in a process that is killed there.

A crash point is any system call or ledger query of the writer. Writes are torn in half.
"""

import asyncio
import base64
import itertools
import json
import os
import signal
import sys

import mailferry.writers.disk.attachments
import mailferry.writers.disk.growing  # noqa: F401 (imported once, before the forks)
from mailferry.store.database import Database
from mailferry.writers import Destinations
from tests.integration.writers.samples import OPTIONS, email, open_writer, table


def sample(number):
    data = table("Id,Note", *[[f"{number}-{at}", "line\nbreak"] for at in range(3)])
    content = base64.b64encode(b"line\nbreak").decode()
    files = table("Filename,AttachmentRaw", *[[f"{number}-{at}", content] for at in range(3)], kind="attachments")
    return email(number, data, files)


def die_at(point):
    steps = itertools.count(1)

    def fatal(call, tear=False):
        def step(*arguments, **named):
            if next(steps) == point:
                if tear:
                    call(arguments[0], arguments[1][: len(arguments[1]) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **named)

        return step

    for name in ("fsync", "link", "unlink", "rename", "ftruncate", "write"):
        setattr(os, name, fatal(getattr(os, name), tear=name == "write"))
    Database.connection = fatal(Database.connection)


async def write(url, options, number):
    await open_writer(Destinations(Database(url), ""), options).write([sample(number)])


if __name__ == "__main__":
    url, options = sys.argv[1], json.loads(sys.argv[2])
    OPTIONS.validate_python(options)
    for line in sys.stdin:
        number, point = map(int, line.split())
        if not (child := os.fork()):
            die_at(point)
            asyncio.run(write(url, options, number))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
