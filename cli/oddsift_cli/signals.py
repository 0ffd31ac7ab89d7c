"""Converts termination signals to exceptions, so that cleanup code runs as it does on Ctrl-C."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def raise_exit_on_signals() -> Iterator[None]:
    """Raise SystemExit on SIGTERM and SIGHUP, unless the signal is ignored, as under nohup."""
    with ExitStack() as stack:
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if (previous_handler := signal.getsignal(signal_number)) != signal.SIG_IGN:
                stack.callback(signal.signal, signal_number, previous_handler)
                signal.signal(signal_number, lambda received, _: sys.exit(128 + received))
        yield
