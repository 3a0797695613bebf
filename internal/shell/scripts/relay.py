"""The relay of relay.sh in Python."""

import os
import socket
import sys
import threading


def connect_to_loopback(port: int) -> socket.socket:
    try:
        return socket.create_connection(("127.0.0.1", port))
    except ConnectionRefusedError:
        try:
            return socket.create_connection(("::1", port))
        except OSError:
            print("refused")
            sys.exit()


def copy_upstream() -> None:
    try:
        for data in iter(lambda: os.read(0, 65536), b""):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
    except ConnectionResetError:
        was_reset.set()  # it is reported once, and the reader needs it
    except OSError:
        pass
    os.close(0)
    os.write(2, b"rfb-sent\n")


def copy_downstream() -> None:
    received_count = 0
    for data in iter(lambda: connection.recv(65536), b""):
        received_count += sys.stdout.buffer.write(data)
        sys.stdout.flush()
    if was_reset.is_set():
        sys.exit("Connection reset by peer")
    os.write(2, b"rfb-eof %d\n" % received_count)


connection = connect_to_loopback(int(sys.argv[1]))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print("open", flush=True)
was_reset = threading.Event()
upstream = threading.Thread(target=copy_upstream, daemon=True)
upstream.start()
try:
    copy_downstream()
except OSError as error:
    sys.exit(error.strerror)
upstream.join()
