"""Where compiled kernels are cached, and when a cached one is out of date. It uses numba's locator hook."""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from freshrecall.state.jit.bounds import CHECKED
from freshrecall.state.jit.precompiled import PRECOMPILED, chosen_level

log = logging.getLogger(__name__)

_LEVEL = chosen_level(numba.config.CPU_NAME)
if _LEVEL:
    # The target is part of a cached kernel's key. The level's name implies its features, so none is added.
    numba.config.CPU_NAME, numba.config.CPU_FEATURES = _LEVEL, numba.config.CPU_FEATURES or ""

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_only_loading = ContextVar("only_loading", default=False)


class _NotCached(BaseException):
    """Not an `Exception`, so that no channel takes it for a failure."""


@cache
def _source(module: str) -> str:
    path = getattr(sys.modules.get(module), "__file__", None)
    return Path(path).read_text("utf-8") if path else ""


@cache
def _imported_by(module: str) -> set[str]:
    """The modules of this project, and of the module's own package, that it names in `from` imports."""
    found = set()
    for parent, names in _IMPORT.findall(_source(module)):
        if parent.partition(".")[0] in ("freshrecall", module.partition(".")[0]):
            found |= {parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))}
    return found & sys.modules.keys()


@cache
def source_stamp(module: str) -> str:
    """A hash of a loaded module and of all that it imports, directly or not."""
    reached: set[str] = set()
    waiting = {module}
    while waiting:
        reached |= waiting
        waiting = set().union(*map(_imported_by, waiting)) - reached
    return hashlib.sha256("".join(map(_source, sorted(reached))).encode()).hexdigest()


class _StampedWithImports:
    """numba watches only a kernel's own file, and would keep code inlined from an older version of another."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)  # type: ignore[call-arg]
        self._stamp, self._line = source_stamp(function.__module__), function.__code__.co_firstlineno

    def get_source_stamp(self) -> str:
        return self._stamp

    def get_disambiguator(self) -> str:
        return f"{self._line}-checked" if CHECKED else str(self._line)


class InNamedFolder(_StampedWithImports, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """Under NUMBA_CACHE_DIR, if that is set."""


class BesideSource(_StampedWithImports, caching.InTreeCacheLocator):  # type: ignore[misc]
    """In `__pycache__`, if that can be written."""


class InUserCache(_StampedWithImports, caching.UserWideCacheLocator):  # type: ignore[misc]
    """In the user's cache folder."""


class InInstall(_StampedWithImports, caching.InTreeCacheLocator):  # type: ignore[misc]
    """Among the precompiled kernels of the level in use."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)
        self._folder = PRECOMPILED / str(_LEVEL) / self.get_suitable_cache_subpath(path)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def ensure_cache_path(self) -> None:
        """It is only read, so it need not be writable."""


def _cache_in(function: Callable[..., Any], *locators: type) -> Any:
    """numba's cache in the first of these places that can be used, or None. Other code keeps numba's own locators."""
    before = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = ",".join(f"{__name__}.{locator.__name__}" for locator in locators)
    try:
        return caching.FunctionCache(function)
    except RuntimeError:  # no locator has a place
        return None
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = before


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The precompiled kernels, and behind them a folder that can be written. Either may be absent."""

    def __init__(self, function: Callable[..., Any], use: str = "") -> None:
        self._name = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}{'-checked' * CHECKED}"
        self._use = use  # keeps apart the programs that are made of one function
        self._precompiled = _cache_in(function, InInstall) if _LEVEL else None
        self._writable = _cache_in(function, InNamedFolder, BesideSource, InUserCache)

    @property
    def writable(self) -> bool:
        return self._writable is not None

    @contextmanager
    def locked(self, task: str = "compile", wait: bool = True) -> Iterator[bool]:
        """Keeps out the other processes that share this cache. Gives False if one is in and it is not to `wait`.

        The cache is an index and numbered files, which processes that compile side by side could mix up. With the
        lock, the second process also finds what the first has compiled.
        """
        file = _open_lock(Path(self._writable.cache_path, f"{self._name}.{task}.lock")) if self.writable else None
        if file is None:  # then nothing can be saved either
            yield True
            return
        try:
            yield _lock(file, wait)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it to a child that was forked meanwhile
            os.close(file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        for layer in filter(None, (self._precompiled, self._writable)):
            if (compiled := layer.load_overload((self._use, signature), context)) is not None:
                return compiled
        if _only_loading.get():
            raise _NotCached
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._writable is None:
            _warn_once("no folder can be written, so kernels are compiled at every start; set NUMBA_CACHE_DIR")
            return
        if PRECOMPILED.is_dir() and not Path(self._writable.cache_path).is_relative_to(PRECOMPILED):
            _warn_once("compiling kernels that were not precompiled for this CPU or code; see `freshrecall compile`")
        self._writable.save_overload((self._use, signature), compiled)


def _open_lock(path: Path) -> int | None:
    for access in (os.O_RDWR, os.O_RDONLY):  # NFS locks only what is open for writing, and another user's may not be
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            return os.open(path, access | os.O_CREAT, 0o666)
    return None


def _lock(file: int, wait: bool) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def runs_from_cache(job: Callable[[], object]) -> bool:
    """Runs the job, but breaks it off at the first kernel that would have to be compiled."""
    before = _only_loading.set(True)
    try:
        job()
    except _NotCached:
        return False
    finally:
        _only_loading.reset(before)
    return True


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
