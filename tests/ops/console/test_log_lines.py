import json
import sys

from tests.support.programs import run

SCRIPT = """
import logging, sys
from freshrecall.ops.console.logs import LogSettings, configure_logging
configure_logging(LogSettings(format=sys.argv[1]), ['pass"word', None])
logging.getLogger("freshrecall.part").info("saw %s", "two\\nlines\\x1b[2J", extra={"seq": 7, "uri": 'x:pass"word@y'})
logging.getLogger("freshrecall.part").debug("too fine")
logging.getLogger("library").info("too chatty")
try:
    raise ValueError('refused pass"word')
except ValueError:
    logging.getLogger("library").exception('tried pass"word')
"""


def test_json_logs_carry_fields_and_mask_secrets_everywhere():
    first, second = map(json.loads, run(sys.executable, "-c", SCRIPT, "auto").stderr.splitlines())
    assert first.pop("time").endswith("Z")
    message = "saw two\nlines\x1b[2J"
    assert first == {"level": "info", "logger": "freshrecall.part", "message": message, "seq": 7, "uri": "x:***@y"}
    assert second["message"] == "tried ***"
    assert second["exception"].endswith("ValueError: refused ***")


def test_a_librarys_repeats_are_held_back_and_ours_are_not():
    retries = """
for n in range(50):
    logging.getLogger("client").error("no answer after %d ms", n)
    logging.getLogger("freshrecall.part").warning("lost offset %d", n)
logging.getLogger("client").error("wrong password")
"""
    lines = list(map(json.loads, run(sys.executable, "-c", SCRIPT + retries, "json").stderr.splitlines()))[2:]
    from_client = [line["message"] for line in lines if line["logger"] == "client"]
    assert from_client == ["no answer after 0 ms", "wrong password"]
    assert len(lines) == 52


def test_text_in_a_message_cannot_forge_a_line():
    output = run(sys.executable, "-c", SCRIPT, "text").stderr
    assert output.splitlines()[0].endswith(r"saw two\nlines\x1b[2J seq=7 uri=x:***@y")
    assert 'pass"word' not in output
