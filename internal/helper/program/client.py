"""Forwards one relay request to the daemon. It runs for each request, so it imports only what starts quickly."""

import _socket
import posix
import sys

peer = _socket.socket(_socket.AF_UNIX)
if peer.connect_ex(f"\0{sys.argv[1]}-{posix.getppid()}"):
    sys.stdout.write("lost")
    sys.exit()
if int.from_bytes(peer.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)[4:8], sys.byteorder) != posix.geteuid():
    sys.exit("the helper's socket belongs to another user")
chunks = [value for name, value in sorted(posix.environ.items()) if name.startswith(b"_rfb_input")]
peer.sendall(b"".join([" ".join(sys.argv[2:]).encode(), b"\n", *chunks]))
peer.shutdown(_socket.SHUT_WR)
while data := peer.recv(1 << 20):
    sys.stdout.buffer.write(data)
