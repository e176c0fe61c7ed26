"""The examples in a release's docs, as that commit has them, run on this build."""

import json
import re
import shlex
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from pymilvus import MilvusClient

from tests.support.examples import code_blocks, localised, run_script, values
from tests.support.programs import run
from tests.support.workers import START_SECONDS, Deployment, wait_for
from tests.upgrade.shop import EVERY_CHANNEL, item_features

pytestmark = pytest.mark.slow

# Commands that build, test and measure a checkout, or that need Docker or an address beyond loopback.
NOT_RUN = re.compile(r"(make|pip|python -m|docker) |export FRESHRECALL_HTTP_TOKEN|.* --http 0\.0\.0\.0")
STRICT_CURL = 'curl() { command curl --fail-with-body "$@"; }\n'
AWKWARD_ITEM = 'a "quoted" \\ item'


def examples(release, language):
    pages = [release.source / "README.md", *sorted((release.source / "docs").glob("*.md"))]
    return [block for page in pages for block in code_blocks(page, language)]


def scripts(release):
    """The shell examples, less the commands that are not run, and with the default broker for any other."""
    found = []
    for block in examples(release, "(?:sh|console)"):
        block = re.sub(r"--brokers \S+", "--brokers 127.0.0.1:9092", block)
        lines = [line.removeprefix("$ ") for line in block.splitlines()]
        found.append("\n".join(line for line in lines if not NOT_RUN.match(line)).strip())
    return list(filter(None, found))


def page(release, name):
    return release.source / "docs" / name


def folder_of_files(parent):
    """A new folder with the files that the examples name."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    clicks = pd.DataFrame(record for record in EVERY_CHANNEL.traffic(0) if "type" not in record).drop(columns="id")
    clicks.to_csv(folder / "clicks.csv", index=False)
    clicks.to_csv(folder / "history.csv", index=False)
    clicks.to_parquet(folder / "history.parquet")
    catalogue = pd.DataFrame({"item": f"i{number}", **item_features(number)} for number in range(1000))
    catalogue[["item", "category", "price"]].to_csv(folder / "catalogue.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def busy(release, brokers, tmp_path_factory):
    """A deployment as the examples expect: one worker with the documented profiles, Milvus and some traffic."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "profiles.toml").write_text(*code_blocks(page(release, "rankers.md"), "toml", "Profiles"))
    with Deployment(brokers, folder) as deployment:
        worker = deployment.serve("--config", folder / "profiles.toml", env={"FRESHRECALL_MILVUS_ENABLED": "true"})
        run_script(deployment, folder, "freshrecall simulate --events 3000 --rate 100000 --items 1000 --users 100")
        deployment.send([{"item": AWKWARD_ITEM, "features": {"colour": "red"}}], "catalog")
        deployment.send([{"user": "a dead letter"}])
        worker.wait(events=3000, lag=0)
        yield deployment


def milvus_rows(worker, query):
    """The rows of the two-tower collection that match a filter, once there are any."""

    def rows():
        milvus = worker.get("/status")["milvus"]
        if not (milvus and milvus["complete"]):
            return None
        collection = worker.get("/users/shopper-0/vector?channel=two_tower")["collection"]
        return MilvusClient(milvus["uri"]).query(collection, query, output_fields=["item"])

    return wait_for(rows, "Milvus Lite", 120)


def test_items_filter_is_where_the_docs_say_and_finds_an_id_with_quotes(busy):
    from freshrecall.streams.milvus_collection import items_filter

    assert [row["item"] for row in milvus_rows(busy.workers[0], items_filter([AWKWARD_ITEM]))] == [AWKWARD_ITEM]


def test_the_python_examples_run(release, busy, tmp_path, monkeypatch):
    milvus_rows(busy.workers[0], 'item != ""')
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in examples(release, "python"):  # most hold their own assertions
        exec(localised(code, busy), names)
    assert names["hits"]
    assert names["receipt"].accepted == 1
    assert (tmp_path / "shop.snapshot").exists()


def test_the_shell_examples_that_use_a_worker_or_a_file_run(release, busy, tmp_path):
    folder, output = folder_of_files(tmp_path), ""
    for script in scripts(release):
        if "freshrecall serve" not in script:
            busy.workers[0].wait(lag=0)
            output += run_script(busy, folder, STRICT_CURL + script)
    assert '"error":{' not in output  # as a reply on Kafka would have
    assert '"request":"r1"' in output
    assert "freshrecall_lag_records" in output
    assert (folder / "report.html").stat().st_size
    assert values((folder / "lists.jsonl").read_text())[0]["items"]


def serve(deployment, folder, command):
    """Starts the worker of a `freshrecall serve` command, on a free port and with its data under `folder`."""
    words = shlex.split(localised(command, deployment), comments=True)[2:]
    flags = dict(zip(words[::2], words[1::2], strict=False))  # which leaves out a last `&`
    flags.pop("--http", None)
    data_dir = folder / Path(flags.pop("--data-dir")).name
    if "--config" in flags:
        flags["--config"] = folder / flags["--config"]
        flags["--config"].touch()
    worker = deployment.worker(*(word for pair in flags.items() for word in pair))
    worker.data_dir = data_dir
    return worker.start().wait(START_SECONDS)


def test_the_shell_examples_that_start_a_worker_run(release, brokers, tmp_path):
    starting = [script for script in scripts(release) if "freshrecall serve" in script]
    assert starting
    for script in starting:
        with Deployment(brokers, tempfile.mkdtemp(dir=tmp_path)) as deployment:
            if "--peer" in script:
                deployment.serve()
            for paragraph in script.split("\n\n"):  # they may be two ways to fill one folder
                folder = folder_of_files(tmp_path)
                for command in paragraph.splitlines():
                    if not command.startswith("freshrecall serve"):
                        run_script(deployment, folder, STRICT_CURL + command)
                    else:
                        assert bool(serve(deployment, folder, command)["events"]) == ("replay" in script), script


def test_the_settings_files_load(release, tmp_path):
    (tmp_path / "log.jsonl").write_text('{"user": "ann", "item": "tent"}\n{"user": "bob", "item": "stove"}\n')
    files = examples(release, "toml")
    assert files
    for text in files:
        (tmp_path / "settings.toml").write_text(text)
        replay = ["freshrecall", "replay", "log.jsonl", "--config", "settings.toml"]  # which connects to nothing
        result = run(*replay, env={"FRESHRECALL_KAFKA_PASSWORD": "a-password"}, cwd=tmp_path)
        assert result.returncode == 0, text + result.stderr
        assert {one["user"]: one["items"] for one in values(result.stdout)} == {"ann": ["stove"], "bob": ["tent"]}


def test_the_records_are_accepted_and_the_answers_have_the_fields_shown(release, busy, tmp_path):
    producers, http = page(release, "producers.md"), page(release, "http.md")
    records, track = code_blocks(producers, "json")
    (receipt,) = values(run_script(busy, tmp_path, f"curl -s 127.0.0.1:8080/events -d {shlex.quote(records)}"))
    assert (receipt["accepted"], receipt["rejected"]) == (len(records.splitlines()), [])

    (tmp_path / "segment.toml").write_text(*code_blocks(producers, "toml"))
    (tmp_path / "track.jsonl").write_text(track)
    (event,) = values(run_script(busy, tmp_path, "freshrecall send --dry-run track.jsonl --config segment.toml"))
    assert (event["user"], event["item"], event["kind"]) == ("17", "i9", "view")

    answer = json.loads(run_script(busy, tmp_path, *code_blocks(http, "sh", "Sending events")))
    shown = json.loads(*code_blocks(http, "json", "Sending events"))
    assert answer["accepted"] == shown["accepted"]
    assert [(one["index"], one["cause"]) for one in answer["rejected"]] == [(2, shown["rejected"][0]["cause"])]
    shown = json.loads(*code_blocks(page(release, "rankers.md"), "json", "A list"))
    assert busy.lists()["shopper-0"].keys() >= shown.keys()
