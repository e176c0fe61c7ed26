"""Fixtures for tests on Apache Kafka, and the rule that CI skips nothing."""

import os

import pytest

from tests.support.broker import Broker, missing_tool
from tests.support.programs import program
from tests.support.registry import RegistryServer
from tests.support.workers import Deployment


@pytest.fixture(scope="session")
def java():
    """For tests that start a broker of their own."""
    if reason := missing_tool():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def brokers(request, tmp_path_factory):
    """The address of the broker named in FRESHRECALL_TEST_BROKERS, or of one started for this run."""
    if address := os.environ.get("FRESHRECALL_TEST_BROKERS"):
        yield address
        return
    request.getfixturevalue("java")
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker.address


@pytest.fixture
def deployment(brokers, tmp_path):
    with Deployment(brokers, tmp_path) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def registry(java, tmp_path_factory):
    program("mvn")
    with RegistryServer(tmp_path_factory.mktemp("registry")) as server:
        yield server


def _fail_skips_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() == "true":
        report.outcome, report.longrepr = "failed", f"CI must not skip: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))
