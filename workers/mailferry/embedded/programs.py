"""Installs the servers' programs from conda-forge into the user's cache."""

import asyncio
import os
import shutil
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mailferry.embedded.locks import locked
from mailferry.errors import ConfigError

CHANNEL = "conda-forge"
OWN_SERVICES = "set MAILFERRY_POSTGRES_URL and MAILFERRY_AMQP_URL to use servers of your own"

# Conda packages leave room for 255 bytes of installation path in their binaries.
_LONGEST_PREFIX = 255


def cache_folder() -> Path:
    if chosen := os.environ.get("MAILFERRY_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mailferry").resolve()


def _run_aside(work: Coroutine[None, None, None]) -> None:
    """Run in a thread, because the caller may already have an event loop. Ctrl-C cancels the work."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


@dataclass(frozen=True)
class Program:
    title: str
    package: str
    series: str
    """Pinned, because data written by one series cannot always be opened by another."""

    @property
    def prefix(self) -> Path:
        return cache_folder() / f"{self.package}-{self.series}"

    def require_obtainable(self) -> None:
        if not self.prefix.exists() and find_spec("rattler") is None:
            raise ConfigError(
                f"private {self.title}: installing it needs the `embedded` extra. Install mailferry again with [all] "
                f"after its name or path, or {OWN_SERVICES}."
            )

    def install(self, say: Callable[[str], None]) -> None:
        """Install unless present. The prefix appears by a rename, so one that exists is complete."""
        prefix = self.prefix
        if prefix.exists():
            return
        self.require_obtainable()
        if len(bytes(prefix)) > _LONGEST_PREFIX:
            raise ConfigError(f"cache {prefix.parent}: the path is too long. Set MAILFERRY_CACHE to a shorter one.")
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with locked(prefix.parent / f"{prefix.name}.lock"):
                if not prefix.exists():
                    say(f"Installing {self.title} {self.series} from {CHANNEL} into {prefix.parent} (first time only).")
                    self._install_by_rename(prefix)
        except OSError as error:
            raise ConfigError(
                f"cache {prefix.parent}: {error.strerror}. Set MAILFERRY_CACHE to a folder you can write to."
            ) from error

    def _install_by_rename(self, prefix: Path) -> None:
        scratch = prefix.parent / f"{prefix.name}.partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            _run_aside(self._download(scratch, prefix))
        except Exception as error:  # rattler's errors have no common base
            raise ConfigError(
                f"private {self.title}: could not install it from {CHANNEL} ({error}). "
                f"Check the network and the free space, or {OWN_SERVICES}."
            ) from error
        else:
            (scratch / "prefix").rename(prefix)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    async def _download(self, scratch: Path, prefix: Path) -> None:
        import rattler

        packages = await rattler.solve(
            [CHANNEL],
            [f"{self.package} {self.series}.*"],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            packages,
            scratch / "prefix",
            alternative_target_prefix=prefix,
            cache_dir=scratch / "packages",
            show_progress=False,
        )
