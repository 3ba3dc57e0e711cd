"""Runs pymap with its IMAP service alone: the others would listen on every interface."""

import gc
import os
import sys

from pymap.main import main
from pymap.service import services

from mailferry.embedded.ports import LOOPBACK

if __name__ == "__main__":
    gc.disable()  # pymap keeps no reference to a connection's task, so a collection would end it
    _, port, username = sys.argv
    sys.argv = [
        "pymap",
        *(f"--no-service={name}" for name in services if name != "imap"),
        *(f"--host={LOOPBACK}", f"--port={port}", "--no-tls"),
        *("dict", f"--demo-user={username}", f"--demo-password={os.environ['DEMO_PASSWORD']}"),
    ]
    main()
