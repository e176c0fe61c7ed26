import numpy as np
import pytest

from freshrecall.models.evaluation.intervals import MIN_USERS, estimate


def test_the_error_is_that_of_leaving_out_each_user_in_turn():
    rng = np.random.default_rng(0)
    users, values = rng.zipf(1.5, 300) % 40, rng.random(300)
    without = np.array([values[users != user].mean() for user in set(users)])
    variance = (len(without) - 1) * np.mean((without - values.mean()) ** 2)
    assert estimate(values, users).error == pytest.approx(np.sqrt(variance))


def test_intervals_hold_the_true_mean_when_a_few_users_make_most_visits_and_differ():
    rng, by_user, by_visit = np.random.default_rng(0), [], []
    for _ in range(1000):
        users = np.repeat(np.arange(60), rng.lognormal(2, 1, 60).astype(int) + 1)
        values = rng.normal(size=60)[users] + rng.normal(size=len(users))
        for held, clusters in ((by_user, users), (by_visit, np.arange(len(users)))):
            mean, _, margin = estimate(values, clusters)
            held.append(abs(mean) <= margin)
    assert 0.93 <= np.mean(by_user) <= 0.97
    assert np.mean(by_visit) < 0.6


def test_an_interval_takes_enough_users_and_then_follows_students_table():
    values = np.arange(200.0)
    assert [estimate(values, values % count).margin for count in (1, MIN_USERS - 1)] == [None, None]
    _, error, margin = estimate(values, values % 21)
    assert margin / error == pytest.approx(2.086, rel=0.005)
