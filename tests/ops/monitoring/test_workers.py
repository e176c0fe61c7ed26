import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from freshrecall.ops.monitoring.workers import ask_peers


def test_a_peer_that_gives_no_status_is_reported_and_no_redirect_is_followed():
    asked = []

    async def answer(request):
        asked.append((request.path, request.headers["Authorization"]))
        if request.path == "/moved/status":
            raise web.HTTPFound("/elsewhere/status")
        return web.Response(text="<html>", status=401 if request.path == "/locked/status" else 200)

    async def errors():
        app = web.Application()
        app.router.add_get("/{peer}/status", answer)
        async with Server(app, host="127.0.0.1") as server:
            urls = [str(server.make_url(path)) for path in ("/moved", "/locked/", "/other")]
            peers = await ask_peers([*urls, urls[0].replace("//", "//ann:secret@")], "token")
        assert "secret" not in repr(peers)
        return [peer.error for peer in peers]

    assert asyncio.run(errors()) == [
        "answers 302 Found",
        "answers 401 Unauthorized",
        "does not answer as a worker does",
        "its address must hold no password",
    ]
    assert sorted(asked) == [(f"/{peer}/status", "Bearer token") for peer in ("locked", "moved", "other")]
