"""Checkpoints in RocksDB: atomic, checksummed, and writing only the pages that changed."""

from __future__ import annotations

import errno
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from msgspec import Struct
from rocksdict import IngestExternalFileOptions, Rdict
from xxhash import xxh3_128_digest

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.database import REMEDY, CheckpointError, claim, open_database, table_options
from freshrecall.state.storage.frozen import ForkError, Freeze, copied, forked, rejoin_huge_pages
from freshrecall.state.storage.generations import (
    LINES_PER_PAGE,
    MANIFEST_KEY,
    Generation,
    GenerationWriter,
    Manifest,
    PageRef,
    StoredArray,
    page_key,
    patch_pieces,
    read_pages,
)
from freshrecall.state.storage.record_links import RecordLinks
from freshrecall.state.storage.saved import FORMAT_VERSION, LINE_BYTES, ArraySpec, DamagedError, Saved, pages_of
from freshrecall.state.tables.arrays import Arrays, raw_bytes
from freshrecall.state.tables.inventory import records_of

__all__ = ["CheckpointError", "Checkpoints", "Written"]

log = logging.getLogger(__name__)
T = TypeVar("T")
Rest = Callable[[float], None]
Capture = Callable[[], tuple[bytes, Arrays]]

KEPT = 2  # the newest checkpoint, and one to fall back on
STALE_SECONDS = 30 * 60  # a generation this old is emptied if any page in it is out of date
MAX_GENERATIONS = 32
STRETCH_SECONDS = 0.0005  # of copying, between two rests


class Written(Struct):
    """What one checkpoint cost."""

    bytes: int  # written to disk
    state_bytes: int
    seconds: float
    pause: float = 0.0  # seconds for which the lock was held


class Checkpoints:
    """The checkpoints of one data folder, which only one process can have open. Safe to share between threads."""

    def __init__(self, data_dir: Path, clock: Callable[[], float] = time.time) -> None:
        self.folder = Path(data_dir) / "checkpoints"
        self._clock = clock
        self._writing = threading.RLock()
        self._readers: Counter[int] = Counter()  # generations that must not be dropped yet
        self._manifests: dict[int, Manifest] = {}
        self._damage: dict[int, str] = {}
        self._verified = False  # the newest checkpoint was read or written here, so the next may share its pages
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._claim = claim(self.folder)
        self._links = RecordLinks(self.folder)
        self._db: Rdict | None = None
        self._families: dict[int, Rdict] = {}
        self._failed = False
        try:
            self._db, self._families = open_database(self.folder)
            self._read_manifests()
        except FreshrecallError:
            self.close()
            raise

    def load(self, build: Callable[[Saved], T | None]) -> T | None:
        """Calls `build` on the newest checkpoint, or gives None if there is none.

        Damage may show only as `build` reads the arrays. It is then called again, on the checkpoint before, as it
        is if it gives None.
        """
        with self._writing:
            for number in sorted(self._manifests, reverse=True):
                try:
                    built = build(self._saved(number))
                except DamagedError as error:
                    self._damage[number] = str(error)
                    del self._manifests[number]  # so that no later checkpoint relies on its pages
                    continue
                if built is None:
                    continue
                for damaged, cause in self._damage.items():
                    log.warning("checkpoint %d is damaged (%s); using checkpoint %d", damaged, cause, number)
                self._verified = number == max(self._manifests)
                return built
        if self._damage:
            raise DamagedError(
                f"The checkpoint in {self.folder} is damaged: {self._damage[max(self._damage)]}. {REMEDY}"
            )
        return None

    @contextmanager
    def newest(self) -> Iterator[Saved]:
        """The newest checkpoint, which stays readable while later ones are written."""
        with self._writing:
            if not self._manifests:
                raise FreshrecallError(f"There is no readable checkpoint in {self.folder}")
            manifest, saved = self._manifests[max(self._manifests)], self._saved(max(self._manifests))
            self._readers.update(manifest.generations.keys())
        try:
            yield saved
        finally:
            with self._writing:
                self._readers.subtract(manifest.generations.keys())

    @property
    def empty(self) -> bool:
        return not self._manifests and not self._damage

    def save(self, saved: Saved, *, replace: bool = False) -> Written:
        """Stores a state that does not change meanwhile. `replace` keeps no earlier one to fall back on."""
        started = time.perf_counter()
        with self._new_generation() as writer:
            arrays = {name: StoredArray(saved.specs[name], writer.add_all(saved.pages(name))) for name in saved}
            records = self._links.add(writer.number, saved.records)
            self._commit(writer, Manifest(saved.header, arrays, {}, saved.version), records, 1 if replace else KEPT)
        return Written(writer.bytes, saved.nbytes, time.perf_counter() - started)

    def save_live(self, lock: AbstractContextManager[object], capture: Capture, rest: Rest | None = None) -> Written:
        """Stores a state that another thread keeps changing under `lock`.

        `capture` gives the header and views of the arrays. It is called with the lock held, and the checkpoint is the
        state at the last call. `rest` is called after each stretch of copying, with the seconds that it took.
        """
        try:
            return self._save_live(lock, capture, partial(forked, self.folder), rest)
        except ForkError as error:
            log.warning("the checkpoint's fork failed (%s), so this one pauses learning for longer", str(error))
            return self._save_live(lock, capture, copied, rest)

    def _save_live(
        self, lock: AbstractContextManager[object], capture: Capture, freeze: Freeze, rest: Rest | None
    ) -> Written:
        from freshrecall.state.storage.lines import changed_lines, line_sums  # imports numba

        started, no_sums = time.perf_counter(), line_sums(b"")
        with self._new_generation() as writer, ExitStack() as fork:
            # 1. Copy the pages with the lock free. They may be torn, so the sums are taken of the copies.
            with lock:
                live = capture()[1]
            pages: dict[str, list[PageRef]] = {name: [] for name in live}
            sums = {name: np.empty(array.nbytes // LINE_BYTES, np.uint64) for name, array in live.items()}
            rested = time.thread_time()
            for name, array in sorted(live.items(), key=lambda named: -named[1].nbytes):  # small ones change fastest
                for n, page in enumerate(map(bytes, pages_of(raw_bytes(array)))):
                    pages[name].append(writer.add(page))
                    sums[name][n * LINES_PER_PAGE : (n + 1) * LINES_PER_PAGE] = line_sums(page)
                    if rest and (worked := time.thread_time() - rested) > STRETCH_SECONDS:
                        rest(worked)
                        rested = time.thread_time()
            if (records := records_of(live)) and records.settle:
                records.settle()

            def corrections() -> Iterator[bytes]:
                for name, array in live.items():
                    raw = raw_bytes(array)
                    yield from patch_pieces(raw, changed_lines(raw.data, sums.get(name, no_sums)))

            # 2. Under the lock, fix the moment: link the records' files, and fork.
            with lock:
                locked = time.perf_counter()
                header, live = capture()
                linked = self._links.add(writer.number, records_of(live))
                take = fork.enter_context(freeze(corrections))
                pause = time.perf_counter() - locked
            # 3. Store the lines in which the fork differs from the copies.
            arrays = {
                name: StoredArray(ArraySpec.of(array), pages.get(name, []), writer.add_patch(take))
                for name, array in live.items()
            }
            fork.close()
            rejoin_huge_pages(live.values())
            # 4. Make it durable, in one step.
            self._commit(writer, Manifest(header, arrays, {}, FORMAT_VERSION), linked, KEPT)
        state_bytes = linked + sum(array.spec.nbytes for array in arrays.values())
        return Written(writer.bytes, state_bytes, time.perf_counter() - started, pause)

    def close(self) -> None:
        with self._writing:
            self._close_database()
            self._claim.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _close_database(self) -> None:
        for handle in [*self._families.values(), self._db]:
            if handle is not None:
                with suppress(Exception):  # closing flushes, which a full disk refuses; nothing is unflushed
                    handle.close()
        self._db, self._families = None, {}

    def _read_manifests(self) -> None:
        for number in sorted(self._families, reverse=True)[: KEPT + 1]:
            try:
                value = self._get(number, MANIFEST_KEY)
                # A generation with no manifest was cut short by a crash, before it held anything.
                if value is not None and len(self._manifests) < KEPT:
                    self._manifests[number] = Manifest.decode(value)
            except DamagedError as error:
                self._damage[number] = str(error)

    def _get(self, generation: int, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._families[generation].get(key) if generation in self._families else None
        except Exception as error:  # rocksdict raises nothing narrower
            raise DamagedError(str(error)) from error
        return value

    def _fetch(self, ref: PageRef) -> bytes:
        page = self._get(ref.generation, page_key(ref.slot))
        if page is None or xxh3_128_digest(page) != ref.digest:
            raise DamagedError("a page is missing or fails its checksum")
        return page

    def _saved(self, number: int) -> Saved:
        manifest = self._manifests[number]
        return Saved(
            manifest.header,
            {name: array.spec for name, array in manifest.arrays.items()},
            lambda name: read_pages(manifest.arrays[name], self._fetch),
            manifest.version,
            self._links.saved(number, manifest.records),
        )

    def _reusable_pages(self) -> dict[bytes, PageRef]:
        """The newest checkpoint's pages, less those in generations that should be emptied."""
        if not (self._verified and self._manifests):
            return {}
        manifest = self._manifests[max(self._manifests)]
        refs = {ref.digest: ref for ref in manifest.refs()}
        used = Counter(ref.generation for ref in refs.values())
        kept = set()
        for number, count in used.most_common(MAX_GENERATIONS):
            generation = manifest.generations[number]
            stale = count < generation.pages and self._clock() - generation.written > STALE_SECONDS
            if 2 * count >= generation.pages and not stale:
                kept.add(number)
        return {digest: ref for digest, ref in refs.items() if ref.generation in kept}

    @contextmanager
    def _new_generation(self) -> Iterator[GenerationWriter]:
        path = self.folder / "next.partial"
        with self._writing:
            try:
                path.unlink(missing_ok=True)
                if self._failed:  # RocksDB refuses all writes after failing to update its own records
                    self._close_database()
                    self._db, self._families = open_database(self.folder)
                    self._failed = False
                number = max(self._families, default=0) + 1
                yield GenerationWriter(path, table_options(), number, self._reusable_pages())
            except Exception as error:
                if type(error) is not Exception and not isinstance(error, OSError):
                    raise
                full = "No space left" in str(error) or getattr(error, "errno", None) == errno.ENOSPC
                cause = "the disk is full. Free some space or enlarge the volume" if full else str(error)
                raise CheckpointError(f"Cannot write a checkpoint in {self.folder}: {cause}") from error
            finally:
                path.unlink(missing_ok=True)

    def _commit(self, writer: GenerationWriter, manifest: Manifest, record_bytes: int, kept: int) -> None:
        manifest.records = self._links.described(writer.number, record_bytes, self._manifests)
        known = {writer.number: Generation(self._clock(), writer.pages)}
        for earlier in self._manifests.values():
            known |= earlier.generations
        manifest.generations = {n: known[n] for n in {writer.number} | {ref.generation for ref in manifest.refs()}}
        writer.finish(manifest)
        ingestion = IngestExternalFileOptions()
        ingestion.set_move_files(True)
        assert self._db is not None
        self._failed = True
        family = self._families[writer.number] = self._db.create_column_family(str(writer.number), table_options())
        family.ingest_external_file([str(writer.path)], ingestion)
        self._manifests[writer.number] = manifest
        self._damage.clear()
        self._verified = True
        self._drop_unused(self._db, kept)
        self._failed = False

    def _drop_unused(self, db: Rdict, kept: int) -> None:
        self._manifests = {number: self._manifests[number] for number in sorted(self._manifests)[-kept:]}
        self._links.keep_only({*self._manifests, *+self._readers})
        needed = set(+self._readers).union(*(manifest.generations for manifest in self._manifests.values()))
        # A file is freed when it is last closed, which takes 0.3 s for each GB. RocksDB would do that holding the GIL.
        with ExitStack() as tables:
            for path in self.folder.glob("*.sst"):
                tables.enter_context(path.open("rb"))
            for number in sorted(set(self._families) - needed):
                self._families.pop(number).close()
                db.drop_column_family(str(number))
