import json
import re
import tomllib
from pathlib import Path

import pytest

from freshrecall.ops.config.settings import read_toml, settings_from
from freshrecall.streams.kafka.topics import topic_names
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.types import CAUSES
from tests.support.examples import code_blocks

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return code_blocks(ROOT / page, language)


PYTHON = {
    f"{page}:{n}": code for page in ("README.md", "docs/python.md") for n, code in enumerate(blocks(page, "python"), 1)
}


@pytest.mark.parametrize("name", PYTHON)
def test_a_python_example_runs(name, request, tmp_path, monkeypatch):
    code = PYTHON[name]
    if "http://127.0.0.1:8080" in code:
        code = code.replace("http://127.0.0.1:8080", request.getfixturevalue("deployment").serve().url)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, name, "exec"), {})


def test_the_producers_page_shows_records_that_are_accepted_and_every_cause(tmp_path):
    (tmp_path / "fields.toml").write_text(*blocks("docs/producers.md", "toml"))
    decoder = Decoder(settings_from(read_toml(tmp_path / "fields.toml")).fields)
    lines = "".join(blocks("docs/producers.md", "json")).splitlines()
    decoded = decoder.decode([line.encode() for line in lines], now=1_800_000_000_000)
    assert not decoded.rejects
    assert (decoded.records[-1].users, decoded.records[-1].kinds) == ([str(json.loads(lines[-1])["userId"])], ["view"])
    causes = (ROOT / "docs/producers.md").read_text().partition("| Cause |")[2]
    assert set(re.findall(r"^\| `(\w+)`", causes, re.MULTILINE)) == set(CAUSES)


def test_the_kafka_pages_settings_are_accepted():
    whole, *parts = (settings_from(tomllib.loads(text)) for text in blocks("docs/kafka.md", "toml"))
    assert whole.formats.fields_of("shop.orders.eu", topic_names(whole.kafka)).default_kind == "purchase"
    assert parts[-1].kafka.properties["compression.type"] == "zstd"
