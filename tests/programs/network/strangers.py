"""Calls the loopback port in argv[1] as processes outside its job might. Each must be dropped."""

import socket
import sys

HELLO = b"TRNKLN\x00\x01" + bytes(32)
WRONG_PROOF = bytes(32)


def call(words: bytes) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])), timeout=20)
    connection.sendall(words)
    return connection


def await_hang_up(connection: socket.socket) -> None:
    try:
        while connection.recv(4096):
            pass
    except ConnectionResetError:
        pass


call(b"").close()
await_hang_up(call(b"GET / HTTP/1.1\r\n" * 100))
await_hang_up(call(HELLO + WRONG_PROOF))
for silent in [call(words) for words in [b"", HELLO[:5], HELLO] * 50]:
    await_hang_up(silent)
