"""As much of S3 as backups use, in memory and on loopback."""

import contextlib
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

SECRET = "a-secret-for-this-test"
# With these, a region and a key, the client asks no other host for anything.
ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1", "no_proxy": "127.0.0.1"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return unchunked(self.rfile)

    def reply(self, status, body=b""):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"0"')
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def handle_any(self):
        url, objects, parts, body = urlsplit(self.path), self.server.objects, self.server.parts, self.body()
        key, query = unquote(url.path)[1:].partition("/")[2], parse_qs(url.query, keep_blank_values=True)
        if "aws-chunked" in self.headers.get("Content-Encoding", ""):
            body = unchunked(io.BytesIO(body))
        if self.server.refusing:
            self.reply(403, "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>")
        elif "list-type" in query:
            names = (name for name in objects if name.startswith(query.get("prefix", [""])[0]))
            listed = "".join(f"<Contents><Key>{n}</Key><Size>{len(objects[n])}</Size></Contents>" for n in names)
            self.reply(200, f"<ListBucketResult>{listed}</ListBucketResult>")
        elif "uploads" in query:
            parts[key] = {}
            self.reply(200, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
        elif "partNumber" in query:
            parts[key][int(query["partNumber"][0])] = body
            self.reply(200)
        elif self.command == "POST":
            objects[key] = b"".join(part for _, part in sorted(parts.pop(key).items()))
            self.reply(200, "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
        elif self.command == "PUT":
            objects[key] = body
            self.reply(200)
        elif self.command == "DELETE":
            objects.pop(key, None)
            self.reply(204)
        elif key not in objects:
            self.reply(404 if key else 200)
        else:
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            self.reply(200, objects[key][int(first) : int(last) + 1 if last else None])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any


def unchunked(stream):
    body = b""
    while size := int(stream.readline().partition(b";")[0], 16):
        body += stream.read(size + 2)[:-2]
    while stream.readline().strip():  # trailers
        pass
    return body


@contextlib.contextmanager
def object_store():
    """Gives the server, with its `uri` and its `objects` by key."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.parts, server.refusing = {}, {}, False
        endpoint = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        server.uri = f"s3://key:{SECRET}@bucket/path?{endpoint}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
