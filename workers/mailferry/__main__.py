"""Where the program starts. It imports nothing slow until it is ready for Ctrl-C."""

import signal
import sys

_INTERRUPTED = 130


def main() -> None:
    sys.unraisablehook = _interrupt_again
    try:
        from mailferry import cli

        cli.main()
    except BaseException as error:
        if isinstance(error, SystemExit) or not _is_interruption(error):
            raise
        sys.exit(_INTERRUPTED)
    finally:
        # After a Ctrl-C inside exec(), as in making a dataclass, `python -m` kills itself unless another follows.
        exec("")


def _is_interruption(error: BaseException | None) -> bool:
    """Some extension modules wrap a Ctrl-C that lands in their import."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_interruption(error.__cause__))


def _interrupt_again(unraisable: sys.UnraisableHookArgs) -> None:
    """Python prints and then ignores a Ctrl-C that lands in a finalizer, and every import runs one."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.001)
    else:
        sys.__unraisablehook__(unraisable)


if __name__ == "__main__":
    main()
