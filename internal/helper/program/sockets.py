"""The entry point for a direct connection to the stock agent."""

from __future__ import annotations

import contextlib
import socket
import sys
import threading
from collections import deque
from types import FrameType

from .channel import ACK, HEADER
from .session import Session, write_buffers

ACK_INTERVAL = 1 << 20

SOCKET_SESSIONS: dict[str, SocketSession] = {}


class SocketSession(Session):
    """A session that outlives its connection. It keeps its output until the client acknowledges it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.descriptor = -1  # to write to; output_lock guards it
        self.newest_peer: socket.socket | None = None
        self.peer_lock, self.reader_lock = threading.Lock(), threading.Lock()
        self.unacked: deque[bytes] = deque()
        self.acked_output = self.acked_input = 0

    def send_buffers(self, buffers: list[bytes]) -> None:
        with self.output_lock:
            self.unacked += buffers
            if self.descriptor >= 0 and not write_buffers(self.descriptor, buffers):
                self.descriptor = -1  # the reader fails too

    def acknowledge(self, offset: int) -> None:
        while self.unacked and self.acked_output + len(self.unacked[0]) <= offset:
            self.acked_output += len(self.unacked.popleft())

    def receive(self, data: bytes) -> None:
        super().receive(data)
        if self.parsed_size - self.acked_input >= ACK_INTERVAL:
            self.acked_input = self.parsed_size
            self.send_buffers([HEADER.pack(ACK, 0, 8) + self.acked_input.to_bytes(8, "big")])

    def replace_peer(self, peer: socket.socket | None) -> None:
        with self.peer_lock, contextlib.suppress(OSError):
            previous, self.newest_peer = self.newest_peer, peer
            if previous:
                previous.shutdown(socket.SHUT_RDWR)  # interrupts its reader and a blocked writer

    def release(self) -> None:
        SOCKET_SESSIONS.pop(self.name, None)
        self.replace_peer(None)

    def serve(self, peer: socket.socket, output_offset: int) -> bool:
        """Continue the output at output_offset, until peer disconnects. Return False if that output is gone."""
        self.replace_peer(peer)
        with self.reader_lock:
            try:
                with self.output_lock:
                    self.acknowledge(output_offset)
                    if self.acked_output != output_offset or self.is_closed:
                        return False
                    self.unparsed.clear()
                    self.descriptor = peer.fileno()
                    write_buffers(self.descriptor, [self.get_greeting(), *self.unacked])
                self.read_input(peer.fileno())
                return True
            finally:
                with self.output_lock:
                    self.descriptor = -1


def take_over_connection(name: str, output_offset: int) -> str:
    """Serve a session on the socket that carried the agent's eval: a new one if output_offset is negative."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "handle":
        frame = frame.f_back
    peer = frame.f_locals.get("conn") if frame else None
    if not isinstance(peer, socket.socket):
        return "unavailable"
    peer.setblocking(True)
    if peer.family != socket.AF_UNIX:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if output_offset < 0:
        SOCKET_SESSIONS.setdefault(name, SocketSession(name)).register()
    session = SOCKET_SESSIONS.get(name)
    if not session or not session.serve(peer, max(0, output_offset)):
        return "lost"
    raise SystemExit  # ends the agent's thread without a reply
