"""Ids and signatures that the server hands out."""

import base64
import hmac
import secrets

NONCE_BYTES = 12


def new_id(prefix, length=24):
    return prefix + secrets.token_hex(length // 2)


def decode_base64(text):
    """Decode either base64 alphabet, as Google's APIs do. Gives no bytes for anything else."""
    try:
        return base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)
    except ValueError:
        return b""


def nonce_of(signature):
    return decode_base64(signature)[:NONCE_BYTES]


class Signer:
    """Each wire of each server has its own, so a signature from anywhere else is refused."""

    def __init__(self, secret=None):
        self._secret = secret or secrets.token_bytes()
        self.came_after = {}  # for a thinking block or a call: the reasoning that was directly before it

    def sign(self, text="", nonce=None):
        return base64.b64encode(self._seal(nonce or secrets.token_bytes(NONCE_BYTES), text)).decode()

    def issued(self, signature, text=""):
        sealed = decode_base64(signature)
        return sealed == self._seal(sealed[:NONCE_BYTES], text)

    def _seal(self, nonce, text):
        return nonce + hmac.digest(self._secret, nonce + text.encode(errors="surrogatepass"), "sha256")
