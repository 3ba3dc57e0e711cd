"""Runs Postgres, which refuses to be root, for a user who is.

Merely becoming another user is not enough: that user could not enter /root to reach the programs or the data.
"""

import os
import shutil
import subprocess
from pathlib import Path

from mailferry.embedded.programs import OWN_SERVICES
from mailferry.errors import ConfigError

_NOBODY = 65534

# Each way is a util-linux command, with the user who must own the data as seen from outside it.
WAYS = {
    # Still root to the file system, but with no capabilities and under another number.
    "unshare": (0, ["--user", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}"]),
    # For containers, which mostly forbid user namespaces. Without the secure bit, access(2) ignores the capability.
    "setpriv": (
        _NOBODY,
        [
            f"--reuid={_NOBODY}",
            f"--regid={_NOBODY}",
            "--clear-groups",
            "--securebits=+no_setuid_fixup",
            "--inh-caps=-all,+dac_override",
            "--ambient-caps=+dac_override",
            "--no-new-privs",
        ],
    ),
}


def unprivileged(program: Path, folder: Path) -> tuple[list[str], int]:
    """The words to put before `program` so that it can work in `folder`, and the user who must own its data."""
    if os.geteuid() != 0:
        return [], os.geteuid()
    for name, (owner, options) in WAYS.items():
        if tool := shutil.which(name):
            probe = [tool, *options, "test", "-x", str(program), "-a", "-w", str(folder)]
            if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
                return [tool, *options], owner
    raise ConfigError(
        "private Postgres: it cannot run as root, and neither `unshare` nor `setpriv` (util-linux) is available "
        f"and permitted here. Run mailferry as another user, or {OWN_SERVICES}."
    )


def hand_over(folder: Path, owner: int) -> None:
    if os.geteuid() == 0 and folder.stat().st_uid != owner:
        for path in [*folder.rglob("*"), folder]:  # the folder last, so that an interrupted hand-over is repeated
            os.chown(path, owner, owner, follow_symlinks=False)
