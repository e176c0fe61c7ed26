"""Who a test broker's clients are: an OIDC provider on loopback that signs real tokens, and client certificates."""

import base64
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

CLIENT, SECRET, AUDIENCE = "recall", "a local/test+secret", "kafka"


def _encoded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().rstrip("=")


class Issuer:
    """Gives CLIENT tokens that last `life` seconds, or answers with the status in `failing`."""

    def __init__(self, folder, life=3600):
        self.life, self.failing, self.grants = life, None, []
        self._key = rsa.generate_private_key(65537, 2048)
        numbers = self._key.public_key().public_numbers()
        public = {"n": _encoded(numbers.n.to_bytes(256)), "e": _encoded(numbers.e.to_bytes(3))}
        keys = folder / "keys.json"
        keys.write_text(json.dumps({"keys": [{"kty": "RSA", "kid": "one", "alg": "RS256", "use": "sig", **public}]}))
        self.keys_url = f"file:{keys}"
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
                status, answer = issuer._grant(self.headers["Authorization"], form)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"

    def token(self, subject=CLIENT):
        claims = {"sub": subject, "aud": AUDIENCE, "iat": int(time.time()), "exp": int(time.time() + self.life) + 1}
        signed = f"{_encoded({'alg': 'RS256', 'kid': 'one'})}.{_encoded(claims)}"
        return f"{signed}.{_encoded(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def _grant(self, authorization, form):
        client = list(map(unquote_plus, base64.b64decode(authorization.removeprefix("Basic ")).decode().split(":")))
        if self.failing or client != [CLIENT, SECRET] or form["grant_type"] != ["client_credentials"]:
            return self.failing or 401, {"error": "invalid_client"}
        self.grants.append(form)
        return 200, {"access_token": self.token(), "token_type": "Bearer", "expires_in": self.life}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def client_certificate(folder, name, password):
    """Writes a self-signed certificate and its encrypted key, and gives their paths."""
    key, subject, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string(f"CN={name}"),
        datetime.now(UTC),
    )
    certificate = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
    ).sign(key, hashes.SHA256())
    pem, locked = serialization.Encoding.PEM, serialization.BestAvailableEncryption(password.encode())
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, locked))
    return folder / f"{name}.pem", folder / f"{name}.key"
