"""A real Dovecot 2.3 on loopback, in which any user name is an account."""

import grp
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from mailferry.embedded import processes
from mailferry.embedded.ports import LOOPBACK, free_port
from tests.services.mailbox import Mailbox
from tests.services.waiting import wait_until

_CONFIGURATION = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/dovecot.log
protocols = imap pop3
listen = {host}
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
first_valid_gid = 0
default_vsz_limit = 2G
default_process_limit = 200
ssl = yes
ssl_cert = <{folder}/certificate.pem
ssl_key = <{folder}/key.pem
disable_plaintext_auth = no
auth_mechanisms = plain login
auth_failure_delay = 0
mail_location = maildir:~/mail:LAYOUT=fs:INBOX=~/mail/INBOX
mail_fsync = never
mailbox_list_index = no
mailbox_idle_check_interval = 1s
namespace inbox {{
  inbox = yes
  separator = /
}}
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={uid} gid={gid} home={folder}/accounts/%u
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
service pop3-login {{
  chroot =
  service_count = 0
  inet_listener pop3 {{
    port = {pop3_port}
  }}
  inet_listener pop3s {{
    port = {pop3_tls_port}
  }}
}}
"""

_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=localhost"
    " -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    " -keyout key.pem -out certificate.pem"
)


class Dovecot:
    """`with Dovecot() as server:` starts one, and removes it afterwards. Ports and mail survive a restart.

    `extra` is configuration text, read last. `folder` names a server made earlier, perhaps by another process.
    """

    host = LOOPBACK

    def __init__(self, extra: str = "", *, folder: Path | None = None) -> None:
        self.extra = extra
        # Dovecot serves no mail as root, and its socket paths must be short: hence a folder of its own.
        self.owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.folder = folder or self._create()
        self.ca_file = self.folder / "certificate.pem"
        self.log = self.folder / "dovecot.log"
        self._configuration = self.folder / "dovecot.conf"
        self._identity = json.loads((self.folder / "identity.json").read_text())
        self.password: str = self._identity["password"]
        self.port: int = self._identity["port"]
        self.tls_port: int = self._identity["tls_port"]
        self.pop3_port: int = self._identity["pop3_port"]
        self.pop3_tls_port: int = self._identity["pop3_tls_port"]

    def mailbox(self, username: str | None = None) -> Mailbox:
        username = username or f"{uuid.uuid4().hex[:16]}@example.com"
        return Mailbox(
            host=self.host,
            username=username,
            ca_file=self.ca_file,
            home=self.folder / "accounts" / username,
            **self._identity,
        )

    def start(self) -> None:
        if self._masters():
            return
        program = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None:
            raise RuntimeError("Dovecot is missing. Run: apt-get install dovecot-imapd dovecot-pop3d")
        owner = self.owner
        names = {"user": owner.pw_name, "group": grp.getgrgid(owner.pw_gid).gr_name}
        text = _CONFIGURATION.format(
            folder=self.folder, host=self.host, uid=owner.pw_uid, gid=owner.pw_gid, **names, **self._identity
        )
        self._configuration.write_text(f"{text}{self.extra}\n")
        self._configuration.chmod(0o644)
        (self.folder / "run/master.pid").unlink(missing_ok=True)
        output = self.folder / "output.log"
        with output.open("wb") as log:
            master = subprocess.Popen(
                [program, "-F", "-c", self._configuration],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._as_owner(self.folder),
            )
        threading.Thread(target=master.wait, daemon=True).start()
        wait_until(lambda: master.returncode is not None or self._greets())
        if master.returncode is not None:
            raise RuntimeError(f"Dovecot did not start: {output.read_text()}")

    def stop(self) -> None:
        """End the server and its connections at once."""
        for master in self._masters():
            with suppress(ProcessLookupError):
                os.killpg(master, signal.SIGKILL)
        wait_until(lambda: not self._masters() and free_port(self.port) == self.port)

    def restart(self) -> None:
        self.stop()
        self.start()

    def remove(self) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _masters(self) -> list[int]:
        leaders = []
        for pid in processes.find(str(self._configuration)):
            with suppress(OSError):
                if os.getpgid(pid) == pid and Path(f"/proc/{pid}/comm").read_text() == "dovecot\n":
                    leaders.append(pid)
        return leaders

    def _greets(self) -> bool:
        with suppress(OSError), socket.create_connection((self.host, self.port), timeout=5) as connection:
            return connection.recv(4).startswith(b"* OK")
        return False

    def _as_owner(self, folder: Path) -> dict:
        user = {"user": self.owner.pw_uid, "group": self.owner.pw_gid, "extra_groups": []}
        return {"cwd": folder, "env": {"PATH": os.defpath}, **(user if os.geteuid() == 0 else {})}

    def _create(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="dovecot-", dir="/tmp"))
        os.chown(folder, self.owner.pw_uid, -1)
        subprocess.run(_CERTIFICATE.split(), check=True, capture_output=True, **self._as_owner(folder))
        ports: dict[str, int] = {}
        for name in ("port", "tls_port", "pop3_port", "pop3_tls_port"):
            ports[name] = free_port(avoid=ports.values())
        (folder / "identity.json").write_text(json.dumps({"password": secrets.token_hex(12), **ports}))
        return folder
