"""Evaluates the fake stock agent's expressions. As in forkd's agent, they share one process, and each has a thread."""

import json
import os
import socket
import sys
import threading
import traceback


def handle(conn: socket.socket) -> None:
    """The SDK's helper finds the connection by these two names, which are those of forkd's agent."""
    with conn:
        with conn.makefile("rb") as file:
            code = json.loads(file.readline())["code"]
        try:
            reply = {"result": repr(eval(code, {})), "exit_code": 0}
        except Exception as error:  # noqa: BLE001
            reply = {
                "error": f"{type(error).__name__}: {error}",
                "traceback": traceback.format_exc(),
                "exit_code": 1,
            }
        conn.sendall(json.dumps(reply).encode() + b"\n")


def serve_in_background(socket_path: str, server_pid: int) -> None:
    """Detach, so that the server holds no resource for this process. Stopping the machine kills it."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(socket_path)
    listener.listen(1024)
    listener.settimeout(5)
    if os.fork():
        return
    if sys.platform == "linux":  # elsewhere the machine finds only process groups
        os.setsid()
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
    while True:
        try:
            conn = listener.accept()[0]
            threading.Thread(target=handle, args=(conn,), daemon=True).start()
        except OSError:
            os.kill(server_pid, 0)  # raises if the server has died


serve_in_background(sys.argv[1], int(sys.argv[2]))
