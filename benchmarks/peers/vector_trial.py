"""Measures one vector index. Prints figures as lines of JSON as they come, so that a trial can be cut short."""

import json
import sys
import time

import numpy as np
import psutil

from benchmarks.peers.vector_indexes import INDEXES
from freshrecall.models.nn.embeddings import WIDTH

K, QUERIES, OVERLAP = 50, 200, 0.9
BATCH = 48  # vectors that a step of training changes
CHUNK = 20_000
PER_CLUSTER, NOISE = 500, 0.5  # the noise is a share of the length of a cluster's centre
UPDATED_SHARE, MOVED_SHARE, DRIFT = 0.1, 0.2, 0.1  # an update moves a vector to another cluster, or by `DRIFT`
SEEDS = 3  # a query is a sum of this many vectors, each half as heavy as the one before
DOUBLINGS = 10  # of the effort, at most
REPEATED = 7_000  # vectors


def say(cells):
    print(json.dumps(cells), flush=True)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Vectors:
    """Seeded unit vectors in clusters. The one numbered n is in row n - 1."""

    def __init__(self, count):
        self._random = np.random.default_rng(0)
        self._centres = unit(self._noise(count // PER_CLUSTER + 1))
        self.rows = np.empty((count, WIDTH), np.float32)
        for first in range(0, count, CHUNK):
            self.rows[first : first + CHUNK] = self._new(min(CHUNK, count - first))

    def _noise(self, count):
        return self._random.standard_normal((count, WIDTH), np.float32) / WIDTH**0.5

    def _new(self, count):
        return unit(self._centres[self._random.integers(len(self._centres), size=count)] + NOISE * self._noise(count))

    def change_some(self):
        """Gives their numbers."""
        rows = self._random.choice(len(self.rows), int(UPDATED_SHARE * len(self.rows)), replace=False)
        moved = self._random.random((len(rows), 1)) < MOVED_SHARE
        self.rows[rows] = np.where(moved, self._new(len(rows)), unit(self.rows[rows] + DRIFT * self._noise(len(rows))))
        return rows + 1

    def queries(self):
        return unit(sum(self.rows[self._random.integers(len(self.rows), size=QUERIES)] / 2**n for n in range(SEEDS)))

    def exact(self, queries):
        """The numbers of each query's best."""
        scores, ids = np.full((len(queries), K), -np.inf, np.float32), np.zeros((len(queries), K), np.int64)
        for first in range(0, len(self.rows), CHUNK):
            more = queries @ self.rows[first : first + CHUNK].T
            for n, row in enumerate(more):
                better = np.flatnonzero(row > scores[n].min())
                both = np.append(scores[n], row[better])
                best = np.argsort(-both)[:K]
                scores[n], ids[n] = both[best], np.append(ids[n], first + better + 1)[best]
        return ids


def filled(kind, vectors, report):
    began = time.process_time()
    index = kind(vectors.rows)
    for first in range(0, len(vectors.rows), CHUNK):
        rows = vectors.rows[first : first + CHUNK]
        index.add(np.arange(first + 1, first + len(rows) + 1), rows)
        report({"Inserted": first + len(rows), "Inserts/s": (first + len(rows)) / (time.process_time() - began)})
    return index


def update(index, vectors):
    """Gives updates a second."""
    ids = vectors.change_some()
    rows, began = vectors.rows[ids - 1], time.process_time()
    for first in range(0, len(ids), BATCH):
        index.update(ids[first : first + BATCH], rows[first : first + BATCH])
    return len(ids) / (time.process_time() - began)


def search(index, vectors):
    """Doubles the effort until the overlap is reached, and interpolates the time."""
    queries, curve = vectors.queries(), []
    exact = vectors.exact(queries)
    for doubling in range(DOUBLINGS):
        began = time.process_time()
        found = index.search(queries, K, index.least_effort << doubling)
        microseconds = 1e6 * (time.process_time() - began) / QUERIES
        curve.append(
            (np.mean([np.isin(best, row).mean() for best, row in zip(exact, found, strict=True)]), microseconds)
        )
        if curve[-1][0] >= OVERLAP:
            overlaps, times = zip(*curve[-2:], strict=True)
            return {"Overlap": max(OVERLAP, overlaps[0]), "µs a query": np.interp(OVERLAP, overlaps, times)}
    return {"Overlap": curve[-1][0], "µs a query": curve[-1][1]}


def small_run(kind):
    vectors = Vectors(REPEATED)
    index = filled(kind, vectors, lambda cells: None)
    update(index, vectors)
    return index.search(vectors.queries(), K, index.least_effort)


def main(name, count):
    kind = INDEXES[name]
    try:
        say({"Two small runs agree": "yes" if np.array_equal(small_run(kind), small_run(kind)) else "no"})
    except ModuleNotFoundError as error:
        say({"Outcome": f"`{error.name}` is not installed"})
        return
    vectors, process = Vectors(count), psutil.Process()
    before = process.memory_info().rss
    index = filled(kind, vectors, say)
    say({"Memory, MB": (process.memory_info().rss - before) / 1e6})
    say({"Updates/s": update(index, vectors)})
    say(search(index, vectors))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
