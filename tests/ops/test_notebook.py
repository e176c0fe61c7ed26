import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from freshrecall.ops.notebook import Recommender, to_frame
from freshrecall.state.errors import FreshrecallError

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "userId": RNG.integers(20, size=300),
        "movieId": RNG.integers(60, size=300).astype(str),
        "timestamp": pd.date_range("2024-01-01", periods=300, freq="min"),
    }
)


def learned(data, **options):
    recommender = Recommender()
    recommender.learn(data, **options)
    return recommender


@pytest.fixture(scope="module")
def digest():
    return learned(FRAME).engine.digest()


def test_every_way_of_giving_events_gives_the_same_model(digest, tmp_path):
    FRAME.to_csv(tmp_path / "log.csv")
    forms = [
        FRAME.sample(frac=1, random_state=0),
        FRAME.set_index("timestamp"),
        FRAME.astype({"userId": float, "movieId": "category"}),
        FRAME.assign(userId=[user if user % 2 else str(user) for user in FRAME.userId]),
        pa.Table.from_pandas(FRAME),
        iter(FRAME.to_dict("records")),
        tmp_path / "log.csv",
    ]
    assert [learned(form).engine.digest() for form in forms] == [digest] * len(forms)
    assert learned(FRAME.set_axis(["a", "b", "c"], axis=1), user="a", item="b", ts="c").engine.digest() == digest


def test_events_one_at_a_time_are_seen_by_the_next_question(digest):
    recommender = Recommender()
    for n, (user, item, ts) in enumerate(zip(*(FRAME[name].to_numpy() for name in FRAME), strict=True), 1):
        recommender.learn_one(user, item, ts=ts)
        if n % 50 == 0:
            answer = recommender.candidates(user)
            assert (answer.seq, item in answer.items) == (n, False)
    assert recommender.engine.digest() == digest
    with pytest.raises(FreshrecallError, match="`item` is missing"):
        recommender.learn_one("u", np.nan)


def test_a_bad_row_stops_everything_unless_it_may_be_skipped():
    recommender, frame = Recommender(), pd.DataFrame({"user": ["a", None, "b"], "item": [1, 2, 3]})
    with pytest.raises(FreshrecallError, match="row 2: `user` is missing"):
        recommender.learn(frame)
    assert recommender.engine.seq == 0
    with pytest.warns(UserWarning, match="1 bad row"):
        assert recommender.learn(frame, skip_bad=True) == 2
    assert recommender.learn([]) == recommender.learn(frame[:0]) == 0


def test_questions_follow_the_catalogue_and_the_request():
    recommender = learned(FRAME)
    recommender.add_items(pd.DataFrame({"id": range(60), "Shelf Name": ["a", "b", "c"] * 20, "price": np.nan}))
    recommender.hide(3)
    on_shelf = recommender.candidates(items=[0], filter={"Shelf Name": "a"}, exclude="12", k=60)
    assert sorted(map(int, on_shelf.items)) == sorted(set(range(0, 60, 3)) - {0, 3, 12})
    assert len(recommender.similar(np.int64(1), k=4).items) == 4
    assert recommender.candidates_for([1, 2], k=5) == [recommender.candidates(user, k=5) for user in (1, 2)]
    recommender.forget(1)
    frame = to_frame(recommender.candidates_for(k=2))
    assert frame.groupby("user")["rank"].agg(list).to_dict() == {str(user): [1, 2] for user in range(20) if user != 1}
    with pytest.raises(TypeError, match="no argument `top`"):
        recommender.candidates(1, top=3)


def test_a_saved_recommender_keeps_its_channels_and_goes_on_learning(tmp_path):
    first = Recommender({"profiles.default.k": 7}, channels=["itemcf", "two_tower"])
    first.learn(FRAME[:200])
    first.save(tmp_path / "model")
    second = Recommender.load(tmp_path / "model", {"profiles": {"default": {"k": 7}}})
    for recommender in (first, second):
        recommender.learn(FRAME[200:])
    assert (second.settings, second.engine.digest()) == (first.settings, first.engine.digest())
    assert len(second.candidates(1).items) == 7
    with pytest.raises(FreshrecallError, match="neither a snapshot nor a data folder"):
        Recommender.load(tmp_path)


def test_an_evaluation_neither_uses_nor_changes_what_was_learned(digest):
    recommender = learned(FRAME)
    with pytest.warns(UserWarning, match="Too few users") as caught:
        figures = recommender.evaluate(FRAME, max_visits=20).as_dict()
    assert (recommender.engine.digest(), caught[-1].filename) == (digest, __file__)
    recommender.add_items([{"item": 1, "shelf": "a"}])
    with pytest.warns(UserWarning, match="starts with no features|Too few users") as caught:
        assert recommender.evaluate(FRAME, max_visits=20).as_dict() == figures
    assert "starts with no features" in str(caught[0].message)
