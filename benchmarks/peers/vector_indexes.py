"""Vector indexes behind one interface. All hold 8-bit codes, rank by inner product, and number vectors from 1."""

import numpy as np
from numba import njit

from freshrecall.models.ann.scan import new_scan, scan_index
from freshrecall.models.ann.updates import index_writer, set_vector
from freshrecall.models.nn.embeddings import WIDTH
from freshrecall.models.nn.top_k import top_k
from freshrecall.models.settings import ModelSettings
from freshrecall.models.store.shared import Store
from freshrecall.state.tables.inventory import Inventory

TRAINING_PER_LIST = 40  # vectors, which is about the least that faiss asks for


@njit(_nrt=False)
def _set_vectors(writer, ids, vectors):
    for n in range(len(ids)):
        set_vector(writer, ids[n], vectors[n])


@njit(_nrt=False)
def _search(index, scan, queries, budget, picks, out):
    for n in range(len(queries)):
        size = scan_index(index, scan, queries[n], budget, 0)
        for at in range(top_k(scan.scores, size, out.shape[1], out.shape[1], picks)):
            out[n, at] = scan.items[picks[at]]


class Ours:
    """Its memory includes the vectors in full precision, which the peers do not keep."""

    least_effort = 256  # vectors scanned

    def __init__(self, vectors):
        self._writer = index_writer(Store(ModelSettings(max_items=len(vectors)), Inventory(None)), "index")
        self._scan = new_scan(self._writer.ivf, self._writer.groups)

    def add(self, ids, vectors):
        _set_vectors(self._writer, ids, vectors)

    update = add

    def search(self, queries, k, effort):
        out = np.zeros((len(queries), k), np.int64)
        _search(self._writer.ivf, self._scan, queries, effort, np.zeros(k + 1, np.int32), out)
        return out


class FaissIvf:
    """Its lists are trained once, on a sample of the vectors to come. Its HNSW is left out: it cannot update one."""

    least_effort = 1  # lists scanned

    def __init__(self, vectors):
        import faiss

        lists = int(2 * len(vectors) ** 0.5)
        self._index = faiss.index_factory(WIDTH, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        self._index.train(vectors[: TRAINING_PER_LIST * lists])
        self._index.make_direct_map()

    def add(self, ids, vectors):
        self._index.add(vectors)

    def update(self, ids, vectors):
        self._index.update_vectors(ids - 1, vectors)

    def search(self, queries, k, effort):
        self._index.nprobe = effort
        return self._index.search(queries, k)[1] + 1


class USearchHnsw:
    least_effort = 64  # candidates kept

    def __init__(self, vectors):
        from usearch.index import Index

        self._index = Index(ndim=WIDTH, metric="ip", dtype="i8")

    def add(self, ids, vectors):
        self._index.add(ids, vectors, threads=1)

    def update(self, ids, vectors):
        self._index.remove(ids, threads=1)
        self.add(ids, vectors)

    def search(self, queries, k, effort):
        self._index.expansion_search = effort
        return self._index.search(queries, k, threads=1).keys.astype(np.int64)


INDEXES = {"freshrecall": Ours, "faiss": FaissIvf, "USearch": USearchHnsw}
