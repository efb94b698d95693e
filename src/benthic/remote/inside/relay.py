"""Run once for each call: hands a request to the helper and prints its reply."""

import os
import socket
import sys


def relay(folder: str, *request: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            os.chdir(folder)  # a socket's path may be only about 100 bytes long
            connection.connect("socket")
        except (FileNotFoundError, ConnectionRefusedError):
            return b"<benthic down >"
        connection.sendall(" ".join(request).encode() + b"\n")
        return connection.makefile("rb").read()


if __name__ == "__main__":
    sys.stdout.buffer.write(relay(*sys.argv[1:]) + b"\n")
