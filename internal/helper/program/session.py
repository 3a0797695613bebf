"""Multiplexes one client's calls on a byte stream."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable

from .channel import ACK, CANCEL, CHUNK_SIZE, CREDIT, END, HEADER, INPUT, REQUEST, RESULT, Channel
from .command import control_command, run_command
from .files import describe_error, fill_file, read_files, stat_file, write_file
from .listing import list_tree
from .ports import dial_port
from .processes import reap_adopted
from .workers import WORKERS

MAX_PAYLOAD_SIZE = 16 << 20
MAX_BUFFER_COUNT = 1024  # Linux's limit for writev
# A session expires after this many intervals without input. Counting ignores the time for which a VM was paused.
MAINTENANCE_INTERVAL, LEASE_INTERVAL_COUNT = 0.5, 90

OPERATIONS: dict[str, Callable[..., dict[str, object] | None]] = {
    "ping": lambda channel: None,
    "exec": run_command,
    "stat": stat_file,
    "read": read_files,
    "list": list_tree,
    "write": write_file,
    "fill": fill_file,
    "dial": dial_port,
}

SESSIONS: set[Session] = set()
MAINTENANCE_LOCK = threading.Lock()  # held by the thread that runs maintain_forever


class Session:
    """A subclass passes its input to receive, and implements send_buffers and release."""

    def __init__(self) -> None:
        self.channels: dict[int, Channel] = {}
        self.unparsed = bytearray()
        self.parsed_size = 0
        self.idle_interval_count = 0
        self.is_closed = False
        self.output_lock = threading.RLock()

    def register(self) -> None:
        SESSIONS.add(self)
        if MAINTENANCE_LOCK.acquire(blocking=False):
            threading.Thread(target=maintain_forever, daemon=True).start()

    def send_buffers(self, buffers: list[bytes]) -> None:
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError

    def acknowledge(self, offset: int) -> None:
        pass  # only a socket keeps its output

    def get_greeting(self) -> bytes:
        return b"rfb-helper %d\n" % self.parsed_size

    def read_input(self, descriptor: int) -> None:
        try:
            while not self.is_closed and (data := os.read(descriptor, CHUNK_SIZE)):
                self.receive(data)
        except OSError:
            pass  # the same as EOF
        except ValueError:
            self.close()

    def close(self) -> None:
        self.is_closed = True
        SESSIONS.discard(self)
        self.release()
        for channel in list(self.channels.values()):
            channel.deliver(CANCEL)

    def receive(self, data: bytes) -> None:
        self.idle_interval_count = 0
        self.unparsed += data
        offset, requests = 0, []
        with memoryview(self.unparsed) as view:
            while len(view) - offset >= HEADER.size:
                kind, number, size = HEADER.unpack_from(view, offset)
                if kind not in (REQUEST, INPUT, END, CREDIT, CANCEL, ACK) or size > MAX_PAYLOAD_SIZE:
                    raise ValueError(f"invalid frame: kind {kind!r}, {size} bytes")
                end = offset + HEADER.size + size
                if end > len(view):
                    break
                payload, offset = bytes(view[end - size : end]), end
                if kind == REQUEST:
                    requests.append((Channel(number, self.send_buffers), payload))
                    self.channels[number] = requests[-1][0]
                elif kind == ACK:
                    self.acknowledge(int.from_bytes(payload, "big"))
                elif kind == CANCEL and not number:
                    self.close()
                elif channel := self.channels.get(number):  # otherwise the call has ended
                    channel.deliver(kind, payload)
        del self.unparsed[:offset]
        self.parsed_size += offset
        for channel, request in requests:
            self.start_call(channel, request)

    def start_call(self, channel: Channel, request: bytes) -> None:
        channel.is_canceled |= self.is_closed
        try:
            WORKERS.submit(lambda: self.serve_call(channel, request))
        except RuntimeError as error:  # the thread limit
            self.finish_call(channel, {**describe_error(error), "not_run": True})

    def serve_call(self, channel: Channel, request: bytes) -> None:
        try:
            arguments = json.loads(request)
            operation, channel.workdir = arguments.pop("op"), arguments.pop("workdir", "")
            channel.initial_credit = arguments.pop("credit")
            if operation == "control":
                control_command(self.channels.get(arguments.pop("channel")), **arguments)
                result = None
            else:
                result = OPERATIONS[operation](channel, **arguments)
        except Exception as error:  # noqa: BLE001
            result = {**describe_error(error), "not_run": not channel.has_effect}
        self.finish_call(channel, result or {})

    def finish_call(self, channel: Channel, result: dict[str, object]) -> None:
        channel.queue_json(RESULT, result)
        with self.output_lock:  # a relay is idle once it has no channel and no output
            del self.channels[channel.number]
            channel.flush()
        channel.close()


def write_buffers(descriptor: int, buffers: list[bytes]) -> bool:
    """Return False if the peer has disconnected."""
    try:
        while buffers:
            size, index = os.writev(descriptor, buffers[:MAX_BUFFER_COUNT]), 0
            while index < len(buffers) and size >= len(buffers[index]):
                size, index = size - len(buffers[index]), index + 1
            buffers = buffers[index:]
            if size:
                buffers[0] = buffers[0][size:]
    except OSError:
        return False
    return True


def maintain_forever() -> None:
    while True:
        time.sleep(MAINTENANCE_INTERVAL)
        for session in list(SESSIONS):
            session.idle_interval_count += 1
            if session.idle_interval_count > LEASE_INTERVAL_COUNT:
                session.close()
        try:
            reap_adopted()
        except OSError:
            pass  # no descriptor is free; the next interval retries
