"""The operation that connects to a TCP port."""

from __future__ import annotations

import contextlib
import os
import select
import socket

from .channel import CHUNK_SIZE, END, START, STDOUT, Channel, InputWriter

CONNECT_TIMEOUT = 30.0
LINGER_TIMEOUT = 30.0  # how long input may stall after the client has closed the connection


def connect_loopback(port: int) -> socket.socket:
    errors = []
    for family, host in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
        peer = None
        try:
            peer = socket.socket(family)
            peer.settimeout(CONNECT_TIMEOUT)
            peer.connect((host, port))
            return peer
        except OSError as error:
            errors.append(error)
            if peer:
                peer.close()
    raise errors[0]


def dial_port(channel: Channel, port: int) -> None:
    with connect_loopback(port) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        descriptor, is_reading = peer.fileno(), True
        writer = InputWriter(channel, descriptor)
        channel.queue_frame(START, b"{}")
        while True:
            if writer.write_input():
                with contextlib.suppress(OSError):  # the next read reports a reset
                    peer.shutdown(socket.SHUT_WR)
            channel.flush()
            is_closed = channel.is_canceled
            if writer.is_done and not is_reading or is_closed and not writer.pending and not channel.input:
                return
            masks = {descriptor: select.POLLIN} if is_reading and (channel.has_credit() or is_closed) else {}
            writer.add_poll_mask(masks)
            ready = channel.poll(masks, LINGER_TIMEOUT if is_closed else None)
            if ready is None or is_closed and writer.is_done:
                return
            if masks.get(descriptor, 0) & select.POLLIN and ready.get(descriptor, 0) & ~select.POLLOUT:
                data = os.read(descriptor, CHUNK_SIZE)
                is_reading = bool(data)
                if not is_closed:
                    channel.queue_frame(STDOUT if data else END, data)
