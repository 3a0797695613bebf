"""Lists and searches a tree, in the text format of internal/shell/scripts/list.sh."""

from __future__ import annotations

import errno
import os
import stat

from .channel import CHUNK_SIZE, END, STDOUT, Channel, decode_bytes

LISTING_FRAME_SIZE = 64 << 10
VANISHED_ERRORS = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL  # removed, or replaced by another type


def contains_any(channel: Channel, path: bytes, texts: list[bytes], ignore_case: bool) -> bool:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        overlap, tail = max(map(len, texts)), b""
        while data := os.read(descriptor, CHUNK_SIZE):
            channel.wait_for_credit()  # raises if the call is canceled
            data = tail + (data.lower() if ignore_case else data)
            if any(text in data for text in texts):
                return True
            tail = data[-overlap:]
        return False
    finally:
        os.close(descriptor)


def format_entry(entry: os.DirEntry[bytes], name: bytes) -> bytes:
    info = entry.stat(follow_symlinks=False)
    seconds, nanoseconds = divmod(abs(info.st_mtime_ns), 10**9)
    sign = b"-" if info.st_mtime_ns < 0 else b""
    record = b"%x %d %s%d.%09d %s//\n" % (info.st_mode, info.st_size, sign, seconds, nanoseconds, name)
    if stat.S_ISLNK(info.st_mode):
        record += b"l%s\0%s\0" % (name, os.readlink(entry.path))
    return record


def list_tree(
    channel: Channel,
    path: str,
    recursive: bool = False,
    prune_names: list[str] | None = None,
    texts: list[str] | None = None,
    ignore_case: bool = False,
) -> None:
    """Send the entries below path. With texts, send only the regular files that contain one."""
    root, pruned = channel.resolve_path(path), set(map(decode_bytes, prune_names or ()))
    needles = [decode_bytes(text).lower() if ignore_case else decode_bytes(text) for text in texts or ()]
    pending, output = [b""], bytearray()

    def visit_entry(entry: os.DirEntry[bytes], directory: bytes) -> None:
        name = directory + b"/" + entry.name
        if recursive and entry.name not in pruned and entry.is_dir(follow_symlinks=False):
            pending.append(name)
        if not needles or (
            entry.is_file(follow_symlinks=False) and contains_any(channel, entry.path, needles, ignore_case)
        ):
            output.extend(format_entry(entry, b"." + name))

    while pending:
        directory = pending.pop()
        try:
            entries = os.scandir(root + directory)
        except OSError as error:
            if not directory or error.errno not in VANISHED_ERRORS:
                raise
            continue
        with entries:
            for entry in entries:
                try:
                    visit_entry(entry, directory)
                except OSError as error:
                    if error.errno not in VANISHED_ERRORS:
                        raise
                if len(output) >= LISTING_FRAME_SIZE:
                    channel.queue_frame(STDOUT, bytes(output))
                    output.clear()
                channel.wait_for_credit()
    if output:
        channel.queue_frame(STDOUT, bytes(output))
    channel.queue_frame(END)
