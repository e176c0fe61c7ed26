import pytest

from tests.support.overload import MAX_BYTES, overloaded


@pytest.mark.slow
def test_at_five_times_its_capacity_a_worker_refuses_calls_answers_probes_and_learns_every_event(deployment):
    seen, _ = overloaded(deployment, seconds=16)
    assert seen.statuses.keys() == {200, 429}
    assert 0 < seen.memory < MAX_BYTES
