"""Stopping a command at once, with every process that it started."""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

_SECONDS_TO_NOTICE = 0.5


class Interrupts:
    """Ctrl-C and SIGTERM raise `KeyboardInterrupt`, so that a command can cancel its jobs and tidy its folders.

    Python handles signals between its own steps, so if the main thread is in a long kernel, another ends the process.
    """

    def __init__(self) -> None:
        self._noticed, self._number = threading.Event(), int(signal.SIGINT)
        self._woken, self._waking = socket.socketpair()
        self._waking.setblocking(False)
        signal.set_wakeup_fd(self._waking.fileno())
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:  # as a shell asks of what it runs in the background
                signal.signal(number, self._handle)
        threading.Thread(target=self._watch, daemon=True).start()

    def _handle(self, number: int, frame: object) -> NoReturn:
        self._number = number
        self._noticed.set()
        raise KeyboardInterrupt

    def _watch(self) -> None:
        while True:
            number = self._woken.recv(1)[0]
            is_ours = signal.getsignal(number) == self._handle  # servers and live audio finish what they have heard
            if is_ours and not self._noticed.wait(_SECONDS_TO_NOTICE) and signal.getsignal(number) == self._handle:
                self._number = number
                self.exit()

    def exit(self) -> NoReturn:
        """Without waiting for the workers' tasks."""
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        with suppress(OSError):
            print("interrupted", file=sys.stderr, flush=True)
        os._exit(128 + self._number)
