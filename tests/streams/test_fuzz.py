from tests.support.fuzz import Fuzz


def test_wild_records_and_damaged_entries_are_learned_or_refused_and_blocks_fit():
    fuzz = Fuzz(seed=0).run(2500)
    kinds = ("learned records", "refused records", "lists", "damaged entries applied", "damaged entries refused")
    assert min(fuzz.outcomes[kind] for kind in kinds) > 50
    assert fuzz.replica.engine.stats().evicted_items
