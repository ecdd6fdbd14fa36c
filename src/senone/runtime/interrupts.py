"""Stopping a command at once, with every process that it started."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_SECONDS_TO_NOTICE = 0.5
_MOST_ROUNDS = 20
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

at_exit: list[Callable[[], None]] = []
"""What must be done even if the main thread can't be waited for."""


def _kill_children() -> bool:
    """Whether there were any."""
    import psutil

    found = False
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found |= child.status() != psutil.STATUS_ZOMBIE
            child.kill()
    return found


def _hold_new_processes(event: str, arguments: object) -> None:
    """A worker whose pipe is killed would go on to its next one."""
    if event == "subprocess.Popen":
        threading.Event().wait()


class Interrupts:
    """Ctrl-C and its like raise `KeyboardInterrupt`, so that a command can cancel its jobs and tidy its folders.

    Python handles signals between its own steps, so if the main thread is in a long kernel, another ends the process.
    """

    def __init__(self) -> None:
        self._noticed, self._number = threading.Event(), int(signal.SIGINT)
        self._woken, self._waking = socket.socketpair()
        self._waking.setblocking(False)
        signal.set_wakeup_fd(self._waking.fileno())
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)
        threading.Thread(target=self._watch, daemon=True).start()

    def _handle(self, number: int, frame: object) -> NoReturn:
        self._number = number
        self._noticed.set()
        _kill_children()  # or the way out would wait for them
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
        for action in list(at_exit):
            with suppress(Exception):
                action()
        sys.addaudithook(_hold_new_processes)
        for _ in range(_MOST_ROUNDS):
            time.sleep(0.01)  # for those that were being started
            if not _kill_children():
                break
        with suppress(OSError):
            print("interrupted", file=sys.stderr, flush=True)
        os._exit(128 + self._number)
