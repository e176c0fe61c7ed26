"""Moves a worker's state: from a running worker or a data folder to a snapshot file, and back."""

from __future__ import annotations

import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from freshrecall.ops.config.settings import Settings
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.checkpoints import Checkpoints
from freshrecall.state.storage.saved import Saved
from freshrecall.state.storage.snapshots import read_snapshot, replacing, write_chunks, write_snapshot
from freshrecall.streams.journal.header import open_state

SILENCE_SECONDS = 300.0  # long, since a worker writes a checkpoint before it sends the first byte
CHUNK_BYTES = 1 << 20
ERROR_BYTES = 10_000  # the most that is read of an error's body


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def own_url(settings: Settings) -> str:
    """That of the worker which these settings describe."""
    return f"http://{settings.http.listen.replace('0.0.0.0', '127.0.0.1')}"


def snapshot(source: str, path: Path, token: str | None = None) -> None:
    """`source` is a running worker's URL or a stopped worker's data folder."""
    if is_url(source):
        with replacing(path) as partial:
            _download(source, partial, token).check()
        return
    if not (Path(source) / "checkpoints").is_dir():
        raise FreshrecallError(f"{source} holds no checkpoint. Name a worker's data folder, or its http:// address")

    def write(saved: Saved) -> Path:
        write_snapshot(path, saved)
        return path

    with Checkpoints(Path(source)) as store:
        if store.load(write) is None:
            raise FreshrecallError(f"{source} holds no checkpoint yet")


def restore(source: str, data_dir: Path, token: str | None = None, *, replace: bool = True) -> int:
    """`source` is a snapshot file or a running worker's URL. Gives the size of the state in bytes.

    The folder's checkpoints are touched only once the whole snapshot has been read and checked.
    """
    saved = None if is_url(source) else read_snapshot(Path(source))
    with Checkpoints(data_dir) as store:
        if not (replace or store.empty):
            raise FreshrecallError(f"{data_dir} already holds a state. Use another --data-dir, or add --replace")
        download = store.folder / "download.partial"
        try:
            if saved is None:
                saved = _download(source, download, token)
            open_state(saved)  # refuses what no worker could load
            return store.save(saved, replace=True).state_bytes
        finally:
            download.unlink(missing_ok=True)


def _download(url: str, path: Path, token: str | None) -> Saved:
    if "@" in urlsplit(url).netloc:
        raise FreshrecallError("A worker's address takes no password. Put its token in FRESHRECALL_HTTP_TOKEN")
    write_chunks(path, _body(url.rstrip("/").removesuffix("/snapshot") + "/snapshot", token))
    return read_snapshot(path, f"from {url}")


def _body(url: str, token: str | None) -> Iterator[bytes]:
    request = urllib.request.Request(url)
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # the state holds users' histories
    try:
        with direct.open(request, timeout=SILENCE_SECONDS) as response:
            while chunk := response.read(CHUNK_BYTES):
                yield chunk
    except urllib.error.HTTPError as error:
        raise FreshrecallError(f"{url} answered {error.code}: {_explanation(error)}") from None
    except (OSError, http.client.HTTPException) as error:
        raise FreshrecallError(f"Cannot fetch {url}: {getattr(error, 'reason', error)}") from None


def _explanation(error: urllib.error.HTTPError) -> str:
    if error.code == http.HTTPStatus.UNAUTHORIZED:
        return "it needs its administration token, in FRESHRECALL_HTTP_TOKEN"
    try:
        return str(json.loads(error.read(ERROR_BYTES))["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return error.reason
