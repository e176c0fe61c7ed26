"""A change to what is stored or learned must not go out under a released version number."""

import json

import pytest

from tests.models.fingerprint import RECORDED, fingerprint

THEN = "Unless the recorded version is unreleased, {}. Then run `python -m tests.models.fingerprint`"


def test_the_format_and_the_model_are_those_that_their_versions_stand_for():
    now, recorded = fingerprint(), json.loads(RECORDED.read_text())
    assert now["format"] == recorded["format"], THEN.format("raise FORMAT_VERSION and add a migration")
    assert now["model"] == pytest.approx(recorded["model"], rel=1e-3), THEN.format("raise MODEL_VERSION")
