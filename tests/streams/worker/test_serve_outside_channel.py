"""The channel of docs/channels.md, installed by pip from another folder, in a real worker."""

import signal
import sys

import pytest

from tests.support.channel_packages import write_guide
from tests.support.clicks import clicks
from tests.support.programs import run

pytestmark = pytest.mark.slow  # pip fetches setuptools to build it

CHANNELS = "--channels", "itemcf,two_tower,content,next_up"


def test_the_guides_channel_is_turned_on_appears_in_sources_and_survives_a_restart(deployment, tmp_path):
    package, site = write_guide(tmp_path / "package"), tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--target", site, package, check=True)
    env = {"PYTHONPATH": str(site)}
    first = deployment.serve(env=env)
    deployment.send(clicks(1000))
    first.wait(events=1000, lag=0)
    worker = deployment.serve(*CHANNELS, "--set", "model.next_up.seeds=2", "--change-settings", env=env)
    deployment.send(clicks(3000, first=1000))
    for one in (first, worker):
        one.wait(events=4000, lag=0)
    digest, own = worker.get("/digest"), worker.get("/candidates/u1?channels=next_up&k=5")
    assert first.get("/digest") == digest
    assert own["sources"] == [["next_up"]] * 5
    assert any("next_up" in sources for sent in deployment.lists().values() for sources in sent["sources"])

    for how in (signal.SIGKILL, signal.SIGTERM):  # the first restart replays the journal, the second a checkpoint
        worker.stop(how)
        worker.start().wait(240, events=4000)
        assert worker.get("/digest") == digest
        assert worker.get("/candidates/u1?channels=next_up&k=5")["items"] == own["items"]

    assert "next_up.seeds: 2 -> default" in deployment.worker(*CHANNELS, env=env).start().refusal()
    assert "install" in deployment.worker().start().refusal()
    with (site / "next_up.py").open("a") as module:
        module.write("\nNextUp.new_scratch = lambda self: 1 / (self.config.seeds - 5)\n")
    broken = deployment.worker(*CHANNELS, "--set", "model.next_up.seeds=5", "--change-settings", env=env).start()
    assert "ZeroDivisionError" in broken.refusal()
    assert not any(b"seeds\x05" in message.value() for message in deployment.read("journal"))
    assert any(b"seeds\x02" in message.value() for message in deployment.read("journal"))
    with (site / "next_up.py").open("a") as module:
        module.write("\nNextUp.version = 2\n")
    assert "version 2 is installed" in deployment.worker(*CHANNELS, env=env).start().refusal()
