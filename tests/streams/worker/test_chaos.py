import pytest

from tests.support.chaos import Chaos
from tests.support.cluster import Cluster
from tests.support.workers import Deployment


@pytest.mark.slow
@pytest.mark.usefixtures("java")
def test_every_kind_of_fault_leaves_each_event_learned_once_and_every_list_current(tmp_path):
    with Cluster(tmp_path) as cluster, Deployment(cluster.address, tmp_path) as deployment:
        chaos = Chaos(cluster, deployment, seed=1)
        repeats = chaos.run(30_000, chaos.schedule(len(chaos.faults) + 1))
    assert repeats > 0, "no fault put a record in the journal twice, so deduplication went untested"
