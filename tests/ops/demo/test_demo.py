"""The demo as a user runs it, and `simulate`."""

import json
import os
import re
import subprocess
import sys
import urllib.request

import psutil
import pytest

from freshrecall.ops.cli import main
from freshrecall.ops.demo.simulator import Shop
from tests.support.workers import wait_for


def demo(folder, *arguments, **environment):
    (folder / "tmp").mkdir()
    command = [sys.executable, "-m", "freshrecall.ops.cli", "demo", *map(str, arguments)]
    environment = os.environ | environment | {"TMPDIR": str(folder / "tmp")}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder, env=environment)


def running(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def test_the_demo_learns_every_click_shows_a_list_and_leaves_nothing(tmp_path):
    with demo(tmp_path, "--seconds", 3, FRESHRECALL_PREFIX="a-real-deployment") as process:
        opening = "".join(iter(process.stdout.readline, "\n"))
        children = psutil.Process(process.pid).children(recursive=True)
        output = process.stdout.read()
    assert process.returncode == 0
    assert "simulated" in opening
    learned, sent = re.search(r"learned ([\d,]+) of the ([\d,]+) events", output).groups()
    assert learned == sent != "0"
    assert re.search(r"visitor clicked Alder .* -> \w+", output)
    assert children
    assert not running(children)
    assert list(tmp_path.rglob("*")) == [tmp_path / "tmp"]


def test_a_log_goes_through_the_demo_whole_and_its_ids_stay_text(tmp_path):
    rows = "".join(f"[red]u{n % 3}\x1b[2J,[/b]i{n % 97},{1_700_000_000 + n}\n" for n in range(200))
    (tmp_path / "log.csv").write_text("user,item,ts\n" + rows)
    with demo(tmp_path, "--file", "log.csv", "--seconds", 2) as process:
        output = process.stdout.read()
    assert "learned 200 of the 200 events" in output
    assert re.search(r"\[red\]u\d\\x1b\[2J clicked \[/b\]i", output)
    assert "\x1b" not in output


def test_the_page_is_served_and_no_process_outlives_a_killed_demo(tmp_path):
    with demo(tmp_path, "--seconds", 600) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", "".join(iter(process.stdout.readline, "\n")))[0]
            next(line for line in process.stdout if "events/s" in line)
            assert b"<html" in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert len(children) >= 2
    wait_for(lambda: not running(children), "the demo's processes to end")


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "soon"])
def test_a_length_that_is_no_positive_number_is_refused(seconds, capsys):
    with pytest.raises(SystemExit):
        main(["demo", "--seconds", seconds])
    assert "--seconds" in capsys.readouterr().err


def test_simulate_sends_the_catalogue_and_exactly_the_events_asked_for(deployment):
    place = ["--brokers", deployment.brokers, "--prefix", deployment.prefix]
    options = ["--events", "1234", "--rate", "1e6", "--items", "100"]
    subprocess.run([sys.executable, "-m", "freshrecall.ops.cli", "simulate", *options, *place], check=True)
    events = [json.loads(message.value()) for message in deployment.read("events")]
    catalogue = {json.loads(message.value())["item"] for message in deployment.read("catalog")}
    assert len(events) == 1234
    assert {event["item"] for event in events} <= catalogue
    assert len(catalogue & {record.item for record in Shop(100).catalogue()}) == 100
