import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from freshrecall.models.settings import ModelSettings
from freshrecall.ops.cli import main
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
from freshrecall.state.storage.snapshots import snapshot_chunks
from freshrecall.streams.journal.header import StateHeader


def state(number):
    return Saved.of(StateHeader(settings=ModelSettings()).encode(), {"a": np.full(50_000, number)})


def number_in(folder):
    with Checkpoints(folder) as store:
        return store.load(lambda saved: set(saved["a"].tolist()).pop())


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(list(map(str, arguments))), capsys.readouterr().err)


@pytest.fixture
def peer():
    """Serves `peer.body` to those who have the token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.path == "/snapshot" and self.headers["Authorization"] == "Bearer a-long-enough-secret"
            self.send_response(200 if allowed else 401)
            self.end_headers()
            self.wfile.write(server.body if allowed else b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.body = f"http://127.0.0.1:{server.server_port}", b"".join(snapshot_chunks(state(7)))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_stopped_workers_state_moves_to_another_folder_and_overwrites_none_unasked(tmp_path, run):
    for name, number in (("one", 1), ("two", 2)):
        with Checkpoints(tmp_path / name) as store:
            store.save(state(number))
    assert run("snapshot", tmp_path / "file", "--data-dir", tmp_path / "one") == (0, "")
    assert run("restore", tmp_path / "file", "--data-dir", tmp_path / "new") == (0, "")
    assert number_in(tmp_path / "new") == 1
    assert "--replace" in run("restore", tmp_path / "file", "--data-dir", tmp_path / "two")[1]
    assert number_in(tmp_path / "two") == 2
    assert run("restore", tmp_path / "file", "--data-dir", tmp_path / "two", "--replace") == (0, "")
    assert number_in(tmp_path / "two") == 1


def test_a_folder_with_no_state_gives_no_snapshot(tmp_path, run):
    assert "holds no checkpoint" in run("snapshot", tmp_path / "file", "--data-dir", tmp_path / "typo")[1]
    assert list(tmp_path.iterdir()) == []


def test_a_peer_is_asked_with_the_token(tmp_path, run, peer, monkeypatch):
    assert "FRESHRECALL_HTTP_TOKEN" in run("restore", peer.url, "--data-dir", tmp_path)[1]
    monkeypatch.setenv("FRESHRECALL_HTTP_TOKEN", "a-long-enough-secret")
    assert run("restore", peer.url, "--data-dir", tmp_path) == (0, "")
    assert run("snapshot", tmp_path / "file", "--from", peer.url) == (0, "")
    assert number_in(tmp_path) == 7
    assert (tmp_path / "file").read_bytes() == peer.body


@pytest.mark.parametrize("harm", [lambda body: body[:-5000], lambda body: body[:-5000] + b"x" + body[-4999:]])
def test_a_bad_download_replaces_nothing(tmp_path, run, peer, monkeypatch, harm):
    monkeypatch.setenv("FRESHRECALL_HTTP_TOKEN", "a-long-enough-secret")
    with Checkpoints(tmp_path) as store:
        store.save(state(1))
    (tmp_path / "file").write_text("an earlier snapshot")
    peer.body = harm(peer.body)
    assert "is damaged" in run("restore", peer.url, "--data-dir", tmp_path, "--replace")[1]
    assert "is damaged" in run("snapshot", tmp_path / "file", "--from", peer.url)[1]
    assert number_in(tmp_path) == 1
    assert (tmp_path / "file").read_text() == "an earlier snapshot"
    assert not list(tmp_path.rglob("*.partial"))
