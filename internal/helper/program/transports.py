"""The entry points for a relay, and for stdin and stdout."""

from __future__ import annotations

import binascii
import os
import socket
import struct
import threading
import time
from collections import deque

from .processes import reap_adopted
from .session import LEASE_INTERVAL_COUNT, MAINTENANCE_INTERVAL, SESSIONS, Session, write_buffers
from .workers import WORKERS

MAX_REPLY_SIZE = 2 << 20
PR_SET_CHILD_SUBREAPER = 36


class StdioSession(Session):
    def __init__(self) -> None:
        super().__init__()
        self.released = threading.Event()

    def send_buffers(self, buffers: list[bytes]) -> None:
        with self.output_lock:
            if not write_buffers(1, buffers):
                self.close()

    def release(self) -> None:
        self.released.set()

    def serve(self) -> None:
        self.register()
        self.send_buffers([self.get_greeting()])
        self.read_input(0)
        self.close()


class RelaySession(Session):
    """A session whose bytes travel in requests and replies. Offsets and poll numbers make each request idempotent."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.changed = threading.Condition(self.output_lock)
        self.input_offset = 0
        self.early_input: dict[int, bytes] = {}
        self.output: deque[bytes] = deque()
        self.next_poll = 0
        self.replies: dict[int, tuple[int, bytes]] = {}  # until the client acknowledges them

    def send_buffers(self, buffers: list[bytes]) -> None:
        with self.changed:
            if not self.is_closed:
                self.output.extend(buffers)
                self.changed.notify_all()

    def release(self) -> None:
        RELAYS.pop(self.name, None)
        with self.changed:
            self.changed.notify_all()

    def accept_input(self, offset: int, data: bytes) -> None:
        with self.changed:
            if data and offset >= self.input_offset:
                self.early_input[offset] = data
            while data := self.early_input.pop(self.input_offset, b""):
                self.input_offset += len(data)
                self.receive(data)
            if not self.channels:
                self.changed.notify_all()

    def poll_output(self, number: int, acknowledged: int, input_end: int, timeout: float) -> tuple[int, bytes]:
        """Return the input offset at which the session is idle, or -1, and the next output."""

        def is_idle() -> bool:
            return not self.channels and not self.output and self.input_offset >= input_end

        with self.changed:
            self.replies = {key: reply for key, reply in self.replies.items() if key >= acknowledged}
            self.changed.wait_for(lambda: self.next_poll >= number or self.is_closed)
            self.changed.wait_for(
                lambda: self.next_poll > number or self.output or is_idle() or self.is_closed, timeout
            )
            if self.next_poll == number:
                buffers, size = [], 0
                while self.output and size < MAX_REPLY_SIZE:
                    buffers.append(self.output.popleft())
                    size += len(buffers[-1])
                self.replies[number] = self.input_offset if is_idle() else -1, b"".join(buffers)
                self.next_poll += 1
                self.changed.notify_all()
            return self.replies.get(number, (-1, b""))


RELAYS: dict[str, RelaySession] = {}


class Verbatim(str):
    """The agent replies with a value's repr, which would copy and quote a plain string."""

    def __repr__(self) -> str:
        return self


def open_relay(name: str) -> Verbatim:
    RELAYS.setdefault(name, RelaySession(name)).register()
    return Verbatim("open")


def exchange(name: str, offset: int, number: int, acknowledged: int, timeout_ms: int, encoded: str) -> Verbatim:
    """Accept input at offset and, unless number is negative, reply to that poll."""
    session = RELAYS.get(name)
    if not session:
        return Verbatim("lost")
    session.idle_interval_count, data = 0, binascii.a2b_base64(encoded)
    session.accept_input(offset, data)
    idle_offset, output = -1, b""
    if number >= 0:
        idle_offset, output = session.poll_output(number, acknowledged, offset + len(data), timeout_ms / 1000)
    return Verbatim(f"{-1 if session.is_closed else idle_offset} {binascii.b2a_base64(output, newline=False).decode()}")


def adopt_orphans() -> None:
    """Make this process the parent of its commands' orphans, since process 1 may not reap them."""
    try:
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except (ImportError, OSError, AttributeError):
        pass  # this Python has no ctypes


def detach_stdio() -> None:
    with open(os.devnull, "r+b", buffering=0) as null:
        for descriptor in range(3):
            os.dup2(null.fileno(), descriptor)


def serve_stdio() -> None:
    """Serve one session, and exit once its commands are killed and their background processes have closed their output."""
    adopt_orphans()
    session = StdioSession()
    threading.Thread(target=session.serve, daemon=True).start()
    session.released.wait()
    detach_stdio()
    while WORKERS.task_count:
        time.sleep(0.02)
    reap_adopted()


def serve_daemon(name: str) -> None:
    """Serve relays to the program in client.py, in the background, until the daemon has been unused for one lease."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(f"\0{name}-{os.getppid()}")
    except OSError:
        return  # it is already running
    listener.listen(128)
    if os.fork():
        return
    os.setsid()
    detach_stdio()
    adopt_orphans()
    listener.settimeout(MAINTENANCE_INTERVAL * LEASE_INTERVAL_COUNT)
    while True:
        try:
            threading.Thread(target=serve_request, args=(listener.accept()[0],), daemon=True).start()
        except (OSError, RuntimeError):  # the timeout, or a resource limit
            if not SESSIONS and not WORKERS.task_count:
                return
            time.sleep(0.1)


def serve_request(peer: socket.socket) -> None:
    with peer, peer.makefile("r") as file:
        _, user, _ = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.geteuid():
            return
        name, *fields = file.readline().split()
        if not fields:
            reply = open_relay(name)
        else:
            offset, number, acknowledged, timeout_ms = map(int, fields)
            reply = exchange(name, offset, number, acknowledged, timeout_ms, file.read())
        peer.sendall(reply.encode())
