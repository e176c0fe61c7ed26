import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from freshrecall.ops.client import Client, ClientError
from tests.support.broker import free_port

ODD = '../<b> "?#é'


def test_every_call_works_against_a_worker(deployment, monkeypatch):
    monkeypatch.setattr("freshrecall.ops.client.BODY_BYTES", 200)
    worker = deployment.serve("--channels", "itemcf,two_tower")
    with Client(worker.url) as client:
        clicks = [{"user": user, "item": item} for user in range(3) for item in (ODD, "a", "b", "c")]
        receipt = client.send([*clicks, {"item": "a"}])
        assert (receipt.accepted, [(bad.index, bad.cause) for bad in receipt.rejected]) == (12, [(12, "missing_id")])
        client.event(ODD, ODD)
        client.item("a", {"shelf": 1})
        client.item("b", hidden=True)
        client.user(ODD, {"country": "NL"})
        client.forget(2)
        worker.wait(events=13, lag=0)

        assert client.status()["users"] == 3
        assert sorted(client.candidates(ODD).items) == ["a", "c"]
        assert client.candidates(items=["a"], exclude="c").items == [ODD]
        assert [len(one.items) for one in client.candidates_for([0, ODD], k=1)] == [0, 1]
        assert client.similar(ODD, filter={"shelf": 1}, channels=["itemcf"]).items == ["a"]
        assert client.query_vector(ODD).known
        with pytest.raises(ClientError, match="`item` is empty"):
            client.event("u", "")
        with pytest.raises(ClientError, match="no profile") as refusal:
            client.candidates(0, profile="missing")
        assert refusal.value.status == 400


@pytest.mark.parametrize("status", [429, 503])
def test_a_retried_event_waits_as_told_keeps_its_id_and_carries_the_token(status, monkeypatch):
    seen, pauses = [], []
    monkeypatch.setattr("freshrecall.ops.client.time", SimpleNamespace(sleep=pauses.append))

    class AwayOnce(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status if len(seen) == 1 else 200)
            self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(b'{"accepted": 1, "rejected": []}')

    with HTTPServer(("127.0.0.1", 0), AwayOnce) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        Client(f"127.0.0.1:{server.server_port}", token="secret").event("u", "i")
        server.shutdown()
    assert seen == [("Bearer secret", seen[0][1])] * 2
    assert json.loads(seen[0][1])[0]["id"]
    assert pauses == [2]


def test_a_worker_that_is_away_is_named():
    port = free_port()
    with pytest.raises(ClientError, match=f"cannot reach the worker at 127.0.0.1:{port}"):
        Client(f"http://127.0.0.1:{port}", retries=1).status()


def test_the_client_imports_nothing_heavy():
    code = "import sys, freshrecall.ops.client; print(*{'numpy', 'confluent_kafka', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
