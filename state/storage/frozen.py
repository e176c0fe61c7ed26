"""Reads this process's memory as it was at one moment, while it goes on changing. A fork holds that moment.

Forking copies only page tables, which takes about a millisecond for each GB on huge pages. While the fork lives, each
page that this process writes is copied, so it should be given little to do.
"""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import signal
import struct
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, NoReturn

from freshrecall.state.tables.arrays import HUGE_PAGE, Array
from freshrecall.state.tables.inventory import Page

SILENCE_SECONDS = 60  # after which the fork is taken to hang
_POLL_SECONDS = 0.005
_SIZE = struct.Struct("Q")
_MADV_COLLAPSE = 25  # from Linux 6.1. An older one refuses it, and joins the pages in its own time
_COLLAPSED_AT_ONCE = 16 * HUGE_PAGE


Read = Callable[[], Iterable[Page]]
Take = Callable[[], bytes]  # gives the next piece that a `Read` yielded
Freeze = Callable[[Read], AbstractContextManager[Take]]


class ForkError(Exception):
    """The system refused a fork, or the fork died or hung, as it may in a process that has used gRPC."""


@contextmanager
def copied(read: Read) -> Iterator[Take]:
    """Does all the reading on entry."""
    yield iter([bytes(piece) for piece in read()]).__next__


@contextmanager
def forked(folder: Path, read: Read) -> Iterator[Take]:
    """Runs `read` on memory as it is on entry.

    That is in the only thread of another process, so it must take no lock, and import and compile nothing. The pieces
    wait in a nameless file in `folder`, so that the fork need not wait for whoever takes them.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        running = [_fork(read, file)]

        def take() -> bytes:
            if running:
                _await(running.pop(), file)
                file.seek(0)
            return file.read(*_SIZE.unpack(file.read(_SIZE.size)))

        try:
            yield take
        finally:
            for child in running:
                _end(child)


def _await(child: int, file: IO[bytes]) -> None:
    written, deadline = -1, 0.0
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (size := os.fstat(file.fileno()).st_size) > written:
            written, deadline = size, time.monotonic() + SILENCE_SECONDS
        elif time.monotonic() > deadline:
            _end(child)
            raise ForkError("it hung")
        time.sleep(_POLL_SECONDS)
    if status := os.waitstatus_to_exitcode(ended[1]):
        raise ForkError(f"it ended with status {status}")


def _end(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _fork(read: Read, out: IO[bytes]) -> int:
    """The child has no signals and no collector, whose handlers and finalisers would act on what is the parent's."""
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning, __name__)
    collecting, signals = gc.isenabled(), signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    gc.disable()
    try:
        return os.fork() or _serve(read, out)
    except OSError as error:
        raise ForkError(error.strerror) from error
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, signals)
        if collecting:
            gc.enable()


def _serve(read: Read, out: IO[bytes]) -> NoReturn:
    try:
        os.closerange(0, out.fileno())  # or the parent's sockets and the claim on its folder would outlive it
        os.closerange(out.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        for piece in read():
            out.write(_SIZE.pack(len(piece)))
            out.write(piece)
        out.flush()
        os._exit(0)
    finally:
        os._exit(1)


def rejoin_huge_pages(arrays: Iterable[Array]) -> None:
    """A write while a fork lived split its huge page. Left so, kernels would be slower and the next fork ten times."""
    if sys.platform == "linux":
        advise = ctypes.CDLL(None).madvise  # the method of `mmap` would hold the GIL
        advise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        for array in arrays:
            start, end = array.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE, array.ctypes.data + array.nbytes
            for at in range(start, end, _COLLAPSED_AT_ONCE) if start % HUGE_PAGE == 0 else ():
                advise(at, min(_COLLAPSED_AT_ONCE, -((at - end) // HUGE_PAGE) * HUGE_PAGE), _MADV_COLLAPSE)
