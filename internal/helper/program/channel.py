"""Frames, channels and flow control, as docs/protocol.md specifies them."""

from __future__ import annotations

import json
import os
import select
import struct
import threading
from collections import deque
from collections.abc import Callable

HEADER = struct.Struct(">cII")  # kind, channel, payload size
REQUEST, INPUT, END, CREDIT, CANCEL, ACK = b"Q", b"I", b"Z", b"C", b"K", b"A"
START, STDOUT, STDERR, INPUT_CLOSED, RESULT = b"S", b"O", b"E", b"P", b"R"

FRAME_COST = 64  # the credit that a frame uses besides its payload
CHUNK_SIZE = 256 << 10


class Canceled(Exception):
    def __init__(self) -> None:
        super().__init__("the client has canceled the call or disconnected")


class Channel:
    """One call. deliver runs in the thread that received the frame, and the other methods in the call's worker."""

    def __init__(self, number: int, send_buffers: Callable[[list[bytes]], None]) -> None:
        self.number = number
        self.send_buffers = send_buffers
        self.workdir = ""
        self.has_effect = False  # if not, the client may repeat a failed call
        self.is_canceled = False
        self.input: deque[bytes] = deque()  # an empty item is EOF
        self.initial_credit = 0
        self.granted_credit = 0
        self.used_credit = 0
        self.consumed_input = 0
        self.queued: list[bytes] = []
        self.queued_size = 0
        self.lock = threading.Lock()
        self.has_event = False
        self.event_pipe: tuple[int, int] | None = None

    def deliver(self, kind: bytes, payload: bytes = b"") -> None:
        """Record a frame from the client, and interrupt poll."""
        with self.lock:
            if kind == CREDIT:
                self.granted_credit += int.from_bytes(payload, "big")
            elif kind == CANCEL:
                self.is_canceled = True
            elif kind == END or payload:
                self.input.append(payload)
            if self.event_pipe and not self.has_event:
                os.write(self.event_pipe[1], b"x")
            self.has_event = True

    def poll(self, masks: dict[int, int], timeout: float | None = None) -> dict[int, int] | None:
        """Wait for a descriptor or a frame from the client. Return the ready descriptors, or None at the timeout."""
        with self.lock:
            if not self.event_pipe:
                self.event_pipe = os.pipe()
                if self.has_event:
                    os.write(self.event_pipe[1], b"x")
        poller = select.poll()
        poller.register(self.event_pipe[0], select.POLLIN)
        for descriptor, mask in masks.items():
            poller.register(descriptor, mask)
        ready = dict(poller.poll(None if timeout is None else max(0.0, timeout) * 1000))
        if self.event_pipe[0] in ready:
            with self.lock:
                self.has_event = False
                os.read(self.event_pipe[0], 1)
        return ready or None

    def close(self) -> None:
        with self.lock:
            for descriptor in self.event_pipe or ():
                os.close(descriptor)
            self.event_pipe = None

    def has_credit(self) -> bool:
        return self.used_credit < self.initial_credit + self.granted_credit

    def queue_frame(self, kind: bytes, payload: bytes = b"") -> None:
        self.queued += HEADER.pack(kind, self.number, len(payload)), payload
        self.queued_size += len(payload) + FRAME_COST
        if kind not in (CREDIT, INPUT_CLOSED):
            self.used_credit += len(payload) + FRAME_COST

    def queue_json(self, kind: bytes, value: object) -> None:
        self.queue_frame(kind, json.dumps(value).encode())

    def flush(self) -> None:
        if self.queued:
            buffers, self.queued, self.queued_size = self.queued, [], 0
            self.send_buffers(buffers)

    def wait_for_credit(self) -> None:
        if self.queued_size >= CHUNK_SIZE or not self.has_credit():
            self.flush()
        while not self.has_credit() and not self.is_canceled:
            self.poll({})
        if self.is_canceled:
            raise Canceled

    def take_input(self) -> bytes:
        """Wait for the next chunk of input, which is empty at EOF."""
        while not self.input and not self.is_canceled:
            self.poll({})
        if self.is_canceled:
            raise Canceled
        return self.pop_input()

    def pop_input(self) -> bytes:
        data = self.input.popleft()
        self.consumed_input += len(data) + FRAME_COST
        if self.consumed_input >= 2 * CHUNK_SIZE:
            self.queue_frame(CREDIT, self.consumed_input.to_bytes(4, "big"))
            self.consumed_input = 0
            self.flush()
        return data

    def resolve_path(self, path: str) -> bytes:
        """Return the absolute path, having created the workspace if the path is relative."""
        if path.startswith("/"):
            return decode_bytes(path)
        workdir = decode_bytes(self.workdir) or (os.environb.get(b"TMPDIR") or b"/tmp") + b"/workspace"
        if not os.path.isdir(workdir):
            os.makedirs(workdir, exist_ok=True)
        return os.path.abspath(workdir) + b"/" + decode_bytes(path)


class InputWriter:
    """Copies a channel's input to a non-blocking descriptor."""

    def __init__(self, channel: Channel, descriptor: int) -> None:
        self.channel = channel
        self.descriptor = descriptor
        self.pending = memoryview(b"")
        self.is_done = False
        os.set_blocking(descriptor, False)

    def write_input(self) -> bool:
        """Write what fits. Return True once, when all input up to EOF has been written."""
        while not self.is_done and (self.pending or self.channel.input):
            if not self.pending:
                self.pending = memoryview(self.channel.pop_input())
                if not self.pending:
                    self.is_done = True
                    return True
            try:
                self.pending = self.pending[os.write(self.descriptor, self.pending) :]
            except BlockingIOError:
                break
            except OSError:
                self.reject_input()
        return False

    def reject_input(self) -> None:
        self.is_done, self.pending = True, memoryview(b"")
        self.channel.queue_frame(INPUT_CLOSED)
        self.channel.flush()

    def add_poll_mask(self, masks: dict[int, int]) -> None:
        if self.pending:
            masks[self.descriptor] = masks.get(self.descriptor, 0) | select.POLLOUT


def decode_bytes(text: str) -> bytes:
    """JSON carries each byte of a path, an argument or a variable as one code point."""
    return text.encode("latin-1")
