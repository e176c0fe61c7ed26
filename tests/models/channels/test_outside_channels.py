"""Channels from other packages: the guide's, many at once, and faulty ones."""

import json

import pytest

from freshrecall.ops.testing.channel_checks import CHECKS
from tests.support.channel_packages import python_with, register

PRELUDE = """
import json
from freshrecall.models.records import ItemRecord
from freshrecall.ops.testing.channel_checks import CHECKS
from freshrecall.ops.testing.engines import *

def fault(function, *args, **options):
    try:
        function(*args, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""


def result(folder, code):
    done = python_with(folder, "-c", f"{PRELUDE}\n{code}\nprint(json.dumps(result))")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_guides_channel_passes_the_guides_test(tmp_path):
    register(tmp_path, {"next_up": "NextUp"})
    done = python_with(tmp_path, "-m", "pytest", "-q")
    assert f"{len(CHECKS)} passed" in done.stdout, done.stdout


def test_the_guides_channel_takes_settings_gives_reasons_and_finds_targets(tmp_path):
    explained = """
class Explained(NextUp):
    def propose(self, search, count):
        if len(search.seeds):
            items, votes = np.unique(self.followers[search.seeds[0]], return_counts=True)
            search.offer(items[::-1], votes[::-1], count, because=np.where(items % 2, search.seeds[0], 0)[::-1])
"""
    register(tmp_path, {"next_up": "NextUp", "explained": "Explained"}, explained)
    code = """
from freshrecall.ops.notebook import Recommender
engine, _ = shop_engine("next_up", "explained", count=12_000, items=1000)
trials = engine.take_trials()[-2000:]
recall = sum(trial["next_up"] for trial in trials) / len(trials)
seed = ask(engine).items[0]
answer = ask(engine, items=[seed], channels=["explained"], k=10)
odd = [seed if row % 2 else None for row in engine.store.items.rows(answer.items)]
configured = Recommender({"model": {"channels": ["next_up"], "next_up": {"seeds": 1}}})
result = [recall, answer.because == odd != [None] * 10]
result += [configured.engine.channels["next_up"].config.seeds, fault(Recommender, {"model.next_up.sedes": 1})]
"""
    recall, reasons_match, seeds, refusal = result(tmp_path, code)
    assert recall > 0.06  # random picks would score 0.02
    assert (reasons_match, seeds) == (True, 1)
    assert "did you mean `model.next_up.seeds`" in refusal


def test_sixty_two_channels_are_each_named_in_sources_beside_new_items_and_one_more_is_refused(tmp_path):
    names = [f"copy_{n:02}" for n in range(61)]
    register(tmp_path, dict.fromkeys(names, "NextUp"))
    code = f"""
engine, _ = shop_engine("content", *{names[:60]}, count=150, users=20)
kayak = {{"category": "kayaks", "title": "Touring sea kayak"}}
engine.change([ItemRecord(name, kayak) for name in ("old kayak", "new kayak")])
engine.learn(events(*[(f"u{{n}}", item) for n in range(3) for item in ("old kayak", "paddle")], ("me", "old kayak")))
answer = ask(engine, "me", Profile(k=10, new_items=0.8, quotas={{"copy_59": 1}}))
result = dict(zip(answer.items, answer.sources)), fault(engine_with, "content", *{names})
"""
    sources, refusal = result(tmp_path, code)
    assert [name for name in sources["paddle"] if name.startswith("copy")] == names[:60]
    assert [name for name in sources["new kayak"] if name != "trending"] == ["content"]
    assert "63 channels are on, and the limit is 62" in refusal


FAULTY = """
class Unstored(NextUp):
    def __init__(self, setup):
        super().__init__(setup)
        self.counts = np.zeros(self.counts.shape, np.int64)

class ByBatch(NextUp):
    def learn(self, examples):
        super().learn(examples.first(100))
        self.counts[0] += 1

class Counting(NextUp):
    def describe(self, search):
        super().describe(search)
        self.counts[0] += 1

class SharedScratch(NextUp):
    def propose(self, search, count):
        super().propose(search, count)
        self.last = self.voted(search)
    def describe(self, search):
        votes = (search.candidates[:, None] == self.last).sum(axis=1)
        search.report(votes, votes=votes)

class Flat(NextUp):
    def describe(self, search):
        search.report(1.0, votes=1.0)

class Infinite(NextUp):
    def __init__(self, setup):
        super().__init__(setup)
        setup.array("rate", np.array([(1, np.inf)], [("n", "i8"), ("mean", "f8")]))

class Remembering(NextUp):
    def __init__(self, setup):
        super().__init__(setup)
        self.users = setup.item_array("first_users", np.int32)
    def learn(self, examples):
        super().learn(examples)
        for row in examples.rows:
            self.users[row["item"]] = self.users[row["item"]] or row["user"]
"""
CAUGHT_BY = {
    "Unstored": "the_state_depends_only_on_the_order_of_records",
    "ByBatch": "the_state_depends_only_on_the_order_of_records",
    "Counting": "questions_change_no_state",
    "SharedScratch": "threads_share_no_scratch",
    "Flat": "its_list_is_unseen_distinct_ordered_and_its_own",
    "Infinite": "no_feature_value_gives_a_nan",
    "Remembering": "nothing_refers_to_a_forgotten_user",
}


def test_the_checks_catch_the_faults_that_they_are_for(tmp_path):
    register(tmp_path, {kind.lower(): kind for kind in CAUGHT_BY}, FAULTY)
    code = f"""
checks = {{check.__name__: check for check in CHECKS}}
result = {{kind: fault(checks[check], kind.lower()) for kind, check in {CAUGHT_BY}.items()}}
"""
    assert {kind: str(fault).partition(":")[0] for kind, fault in result(tmp_path, code).items()} == dict.fromkeys(
        CAUGHT_BY, "AssertionError"
    )


MISUSES = {
    "search.offer([10**9], [1], count)": "not distinct rows",
    "search.offer([-1], [1], count)": "not distinct rows",
    "search.offer([1.5], [1], count)": "not distinct rows",
    "search.offer([1, 2], [1], count)": "shape (1,) for 2 items",
    "search.offer([1], [np.nan], count)": "not all finite",
    "search.report(0)": "reported the inputs [], and declares ['votes']",
    "search.report(0, votes=np.inf)": "votes that are not all finite",
    "search.offer([1], [1], 1); search.report(0, votes=-1)": "negative votes",
}


def test_misuse_of_a_search_and_a_faulty_package_are_refused_by_name(tmp_path):
    source = "".join(
        f"\nclass Misuse{n}(NextUp):\n    def propose(self, search, count):\n        {call}\n"
        for n, call in enumerate(MISUSES)
    )
    broken = {"users": "NextUp", "Bad-Name": "NextUp", "itemcf": "NextUp", "absent": "Absent", "number": "KEPT"}
    register(tmp_path, {f"misuse{n}": f"Misuse{n}" for n in range(len(MISUSES))} | broken, source)
    code = f"""
def use(name):
    engine = engine_with(name)
    engine.learn(events(("u", "a"), ("v", "b")))
    ask(engine, "v", channels=[name])
result = [fault(use, f"misuse{{n}}") for n in range({len(MISUSES)})]
result = result, [fault(use, name) for name in {[*broken, "other"]}]
"""
    misuses, packages = result(tmp_path, code)
    for n, (fault, words) in enumerate(zip(misuses, MISUSES.values(), strict=True)):
        assert fault.startswith(f"ChannelError: The channel misuse{n} ")
        assert words in fault
    causes = "cannot be the channel", "cannot be the channel", "Both", "cannot be loaded", "subclass", "No installed"
    for fault, words in zip(packages, causes, strict=True):
        assert fault.startswith("FreshrecallError")
        assert words in fault


@pytest.mark.parametrize("settings", ["None", '{"model": {"channels": ["next_up"], "seed": 1}}'])
def test_a_state_from_another_version_of_a_channel_or_without_its_package_is_refused(tmp_path, settings):
    prelude = "from freshrecall.ops.notebook import Recommender\n"
    load = f"{prelude}result = fault(Recommender.load, 'saved', {settings})"
    register(tmp_path, {"next_up": "NextUp"})
    result(tmp_path, f"{prelude}result = Recommender(channels=['next_up']).save('saved')")
    assert result(tmp_path, load) is None
    register(tmp_path, {"next_up": "NextUp"}, "\nNextUp.version = 2\n")
    assert "uses version 1 of the channel next_up, and version 2 is installed" in result(tmp_path, load)
    register(tmp_path, {})
    assert "next_up" in result(tmp_path, load)
    assert "install" in result(tmp_path, f"{prelude}result = fault(Recommender.load, 'saved')")
