"""The operations on files."""

from __future__ import annotations

import binascii
import errno
import mmap
import os
import stat
import threading

from .channel import CHUNK_SIZE, END, START, STDOUT, Channel, decode_bytes

APPEND_LOCK = threading.Lock()  # a failed append's truncation must not remove another's data


class FileChanged(OSError):
    def __init__(self) -> None:
        super().__init__(errno.ESTALE, "the file changed while it was being read")


def describe_error(error: Exception) -> dict[str, object]:
    if not isinstance(error, OSError) or not error.strerror:
        return {"error": f"{type(error).__name__}: {error}"[:1000]}
    prefix = os.fsdecode(error.filename)[-500:] + ": " if isinstance(error.filename, (bytes, str)) else ""
    return {"error": prefix + error.strerror, "errno": errno.errorcode.get(error.errno or 0, "")}


def new_path_error(number: int, path: bytes) -> OSError:
    return OSError(number, os.strerror(number), path)


def require_regular(info: os.stat_result, path: bytes) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise new_path_error(errno.EISDIR, path)
    if not stat.S_ISREG(info.st_mode):
        raise OSError(errno.EINVAL, "not a regular file", path)


def stat_file(channel: Channel, path: str, follow: bool = False) -> dict[str, object]:
    resolved = channel.resolve_path(path)
    info = os.stat(resolved, follow_symlinks=follow)
    link = os.readlink(resolved) if stat.S_ISLNK(info.st_mode) else b""
    seconds, nanoseconds = divmod(info.st_mtime_ns, 10**9)
    return {"mode": info.st_mode, "size": info.st_size, "time": [seconds, nanoseconds], "link": link.decode("latin-1")}


def get_version(info: os.stat_result) -> str:
    return f"{info.st_ino} {info.st_size} {info.st_ctime_ns}"


def read_files(channel: Channel, paths: list[str], offset: int = 0, limit: int = -1, version: str = "") -> None:
    """Send each file as START, STDOUT frames and END, or only END after an error. offset and version apply to the first."""
    for path in paths:
        channel.wait_for_credit()
        try:
            resolved = channel.resolve_path(path)
            require_regular(os.stat(resolved), resolved)  # opening a named pipe or a device has effects
            with open(os.open(resolved, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                send_file(channel, file.fileno(), offset, limit, version)
            channel.queue_frame(END)
        except OSError as error:
            channel.queue_json(END, describe_error(error))
        offset, version = 0, ""


def send_file(channel: Channel, descriptor: int, start: int, limit: int, version: str) -> None:
    """Send a range of one version of the file, up to its initial size."""
    initial = os.fstat(descriptor)
    if version and version != get_version(initial):
        raise FileChanged
    channel.queue_json(START, {"size": initial.st_size, "version": get_version(initial)})
    if start >= max(initial.st_size, 1 << 32):  # a nearer offset can be valid in /proc, where sizes are 0
        return
    end = start + limit if limit >= 0 else 1 << 62
    data = os.pread(descriptor, min(CHUNK_SIZE, end - start, max(initial.st_size, 4096)), start)
    is_unallocated = initial.st_blocks == 0 and initial.st_size <= CHUNK_SIZE
    is_virtual = is_unallocated and get_version(os.fstat(descriptor)) == get_version(initial)
    if not is_virtual:
        end = max(start, min(end, initial.st_size))
    offset, checksum, data = start, 0, data[: end - start]
    while data:
        channel.queue_frame(STDOUT, data)
        offset, checksum = offset + len(data), binascii.crc32(data, checksum)
        channel.wait_for_credit()
        data = os.pread(descriptor, min(CHUNK_SIZE, end - offset), offset) if offset < end else b""
    if is_virtual:
        return
    if offset < end:
        raise FileChanged
    # The checksum distinguishes an append from a rewrite.
    if get_version(os.fstat(descriptor)) != get_version(initial) and checksum != get_checksum(descriptor, start, end):
        raise FileChanged


def get_checksum(descriptor: int, start: int, end: int) -> int:
    checksum = 0
    for offset in range(start, end, CHUNK_SIZE):
        checksum = binascii.crc32(os.pread(descriptor, min(CHUNK_SIZE, end - offset), offset), checksum)
    return checksum


def write_all(descriptor: int, data: bytes | mmap.mmap) -> None:
    with memoryview(data) as view:
        offset = 0
        while offset < len(view):
            with view[offset:] as rest:
                offset += os.write(descriptor, rest)


def store_input(channel: Channel, descriptor: int) -> None:
    for data in iter(channel.take_input, b""):
        write_all(descriptor, data)


def fill_file(channel: Channel, path: str) -> None:
    """Write the input to an existing file, which internal/shell has staged."""
    with open(channel.resolve_path(path), "r+b", buffering=0) as file:
        store_input(channel, file.fileno())


def prepare_target(path: bytes, mode: int) -> tuple[bytes, os.stat_result | None]:
    """Return the file that path resolves to and its status, having created its parents."""
    if os.path.basename(path) in (b"", b".", b".."):
        raise new_path_error(errno.EISDIR, path)
    target = os.path.realpath(path) if os.path.islink(path) else path
    try:
        info = os.stat(target)
    except FileNotFoundError:
        if not os.path.isdir(os.path.dirname(target)):
            os.makedirs(os.path.dirname(target), exist_ok=True)
        return target, None
    require_regular(info, path)
    if not mode and not os.access(target, os.W_OK):  # a new mode may replace a read-only file
        raise new_path_error(errno.EACCES, path)
    return target, info


def write_file(channel: Channel, path: str, temporary_name: str, mode: int = 0, append: bool = False) -> None:
    """Store all of the input beside the file, and then rename or append it."""
    target, old = prepare_target(channel.resolve_path(path), mode)
    staged = os.path.join(os.path.dirname(target), decode_bytes(temporary_name))
    try:
        descriptor = os.open(staged, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if mode or old else 0o666)
    except OSError as error:
        raise new_path_error(error.errno or errno.EIO, target) from error
    try:
        store_input(channel, descriptor)
        if append:
            append_file(channel, descriptor, target, mode)
        else:
            copy_ownership(descriptor, old, mode)
            os.rename(staged, target)
            staged = b""
    finally:
        os.close(descriptor)
        if staged:
            os.unlink(staged)


def copy_ownership(descriptor: int, old: os.stat_result | None, mode: int) -> None:
    if old:
        try:
            os.fchown(descriptor, old.st_uid, old.st_gid)
        except OSError:
            pass  # only root may give a file away
    if mode or old:
        os.fchmod(descriptor, mode or stat.S_IMODE(old.st_mode if old else 0))


def append_file(channel: Channel, source: int, target: bytes, mode: int) -> None:
    """Append everything or nothing, in one write, so that it stays contiguous beside other writers."""
    descriptor = os.open(target, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600 if mode else 0o666)
    try:
        with APPEND_LOCK:
            old_size, channel.has_effect = os.fstat(descriptor).st_size, True
            try:
                if os.fstat(source).st_size:
                    with mmap.mmap(source, 0, prot=mmap.PROT_READ) as data:
                        write_all(descriptor, data)
            except OSError:
                os.ftruncate(descriptor, old_size)
                channel.has_effect = False
                raise
        if mode:
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
