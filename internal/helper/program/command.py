"""The operations on commands."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
import subprocess
import termios
import threading
import time

from .channel import CHUNK_SIZE, START, STDERR, STDOUT, Canceled, Channel, InputWriter, decode_bytes
from .processes import kill_tree, open_exit_descriptor, reap_started, spawn_tagged
from .workers import WORKERS

F_SETPIPE_SZ = 1031
DEFAULT_PIPE_SIZE, BULK_PIPE_SIZE = 64 << 10, 1 << 20

# After the exit, the output of background processes is read until it pauses, within these bounds.
DRAIN_IDLE_TIMEOUT, DRAIN_FLOWING_IDLE_TIMEOUT, DRAIN_TIMEOUT, MAX_DRAIN_SIZE = 0.2, 0.6, 5.0, 64 << 20

# A short command's frames are sent together. Only live output is never delayed.
START_FLUSH_DELAY, OUTPUT_FLUSH_DELAY = 0.005, 0.02

COMMANDS: dict[Channel, Command] = {}


class Command:
    """A running program. It stays a zombie until the call ends, so that its PID is not reused."""

    def __init__(self, channel: Channel, is_live: bool, max_output: int) -> None:
        self.channel, self.is_live = channel, is_live
        self.capacity = {STDOUT: max_output, STDERR: max_output}  # of each stream; negative is no limit
        self.outputs: dict[int, bytes] = {}  # descriptor to frame kind
        self.descriptors: set[int] = set()
        self.stdin: InputWriter | None = None
        self.terminal = -1
        self.has_exited = self.timed_out = self.is_reaped = False
        self.lock = threading.Lock()  # orders signals and resizes before the reaping and closing
        self.kill_lock = threading.Lock()
        self.kill_done: threading.Event | None = None
        self.kill_error: OSError | None = None

    def track(self, descriptors: tuple[int, int]) -> tuple[int, int]:
        self.descriptors.update(descriptors)
        return descriptors

    def close_descriptor(self, descriptor: int) -> None:
        self.descriptors.remove(descriptor)
        os.close(descriptor)

    def open_output(self, kind: bytes) -> int:
        read_end, write_end = self.track(os.pipe())
        self.outputs[read_end] = kind
        return write_end

    def open_streams(self, has_stdin: bool, merge_output: bool, size: list[int] | None) -> tuple[int, int, int]:
        """Return the program's stdin, stdout and stderr."""
        if size:
            self.terminal, child_end = self.track(open_terminal())
            set_terminal_size(self.terminal, size)
            self.outputs[self.terminal], self.stdin = STDOUT, InputWriter(self.channel, self.terminal)
            return child_end, child_end, child_end
        stdin = subprocess.DEVNULL
        if has_stdin:
            stdin, write_end = self.track(os.pipe())
            self.stdin = InputWriter(self.channel, write_end)
        stdout = self.open_output(STDOUT)
        return stdin, stdout, stdout if merge_output else self.open_output(STDERR)

    def start(self, argv: list[bytes], directory: bytes, env: dict[bytes, bytes], streams: tuple[int, ...]) -> None:
        def spawn_program(arguments: list[bytes]) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                arguments,
                cwd=directory,
                env=env,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=True,
                preexec_fn=set_controlling_terminal if self.terminal >= 0 else None,  # noqa: PLW1509
            )

        try:
            self.process, self.tag = spawn_tagged(lambda: spawn_program(argv))
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            script = [b"/bin/sh", b"-c", b'exec "$0" "$@"', *argv]  # as execvp runs a file without "#!"
            self.process, self.tag = spawn_tagged(lambda: spawn_program(script))
        self.channel.has_effect = True
        for descriptor in self.descriptors.intersection(streams):
            self.close_descriptor(descriptor)

    def kill(self) -> None:
        with self.kill_lock:
            if not self.is_reaped:
                kill_tree(self.process.pid, self.tag)

    def start_kill(self) -> None:
        """Kill in another thread, so that the output of signal handlers is still read."""
        done = threading.Event()

        def kill_and_report() -> None:
            try:
                self.kill()
            except OSError as error:
                self.kill_error = error
            finally:
                done.set()
                self.channel.deliver(b"")

        WORKERS.submit(kill_and_report)
        self.kill_done = done

    def copy_output(self, ready: dict[int, int]) -> int:
        """Read once from each ready output, and return the byte count."""
        total = 0
        for descriptor in [key for key in self.outputs if ready.get(key, 0) & ~select.POLLOUT]:
            try:
                data = os.read(descriptor, CHUNK_SIZE)
            except BlockingIOError:
                continue
            except OSError:
                data = b""  # a terminal ends with EIO
            kind, total = self.outputs[descriptor], total + len(data)
            if not data:
                del self.outputs[descriptor]
            elif len(data) == DEFAULT_PIPE_SIZE:
                enlarge_pipe(descriptor)
            if self.capacity[kind] >= 0:
                data = data[: self.capacity[kind]]
                self.capacity[kind] -= len(data)
            if data and not self.channel.is_canceled:
                self.channel.queue_frame(kind, data)
        if total and self.is_live or self.channel.queued_size >= CHUNK_SIZE:
            self.channel.flush()
        return total

    def poll_streams(self, masks: dict[int, int], timeout: float | None) -> dict[int, int] | None:
        if self.channel.has_credit() or self.channel.is_canceled:
            masks.update(dict.fromkeys(self.outputs, select.POLLIN))
        if self.stdin and not self.channel.is_canceled:  # a canceled program must not see EOF
            if self.stdin.write_input() and self.terminal < 0:
                self.close_descriptor(self.stdin.descriptor)
            if self.terminal >= 0 and self.terminal not in self.outputs and not self.stdin.is_done:
                self.stdin.reject_input()  # polling a terminal that has hung up would spin
            self.stdin.add_poll_mask(masks)
        return self.channel.poll(masks, timeout)

    def wait_for_exit(self, timeout: float) -> None:
        exit_descriptor = open_exit_descriptor(self.process.pid)
        self.descriptors.add(exit_descriptor)
        now = time.monotonic()
        flush_delay = START_FLUSH_DELAY if self.is_live else OUTPUT_FLUSH_DELAY
        deadline, flush_time = now + (timeout or float("inf")), now + flush_delay
        while not self.has_exited and not self.kill_error:
            if not self.kill_done and (self.channel.is_canceled or now >= deadline):
                self.timed_out, deadline = now >= deadline, float("inf")
                self.start_kill()
            if now >= flush_time:
                self.channel.flush()
                flush_time = now + flush_delay
            wait_time = min(flush_time if self.channel.queued else now + 60, deadline) - now
            ready = self.poll_streams({exit_descriptor: select.POLLIN}, wait_time) or {}
            self.copy_output(ready)
            self.has_exited, now = exit_descriptor in ready, time.monotonic()

    def drain_output(self) -> None:
        """Read the remaining output. The time spent waiting for a slow client does not count."""
        idle_timeout, idle_time, total_time, total_size = 0.0, 0.0, 0.0, 0
        while self.outputs and total_time < DRAIN_TIMEOUT and total_size < MAX_DRAIN_SIZE:
            if self.channel.is_canceled:
                return
            has_credit, start_time = self.channel.has_credit(), time.monotonic()
            if idle_timeout or not has_credit:
                self.channel.flush()
            ready = self.poll_streams({}, idle_timeout - idle_time if has_credit else None)
            if ready is None and idle_timeout:
                return
            if has_credit and idle_timeout:
                elapsed = min(time.monotonic() - start_time, idle_timeout)
                idle_time, total_time = idle_time + elapsed, total_time + elapsed
            size = self.copy_output(ready or {})
            total_size += size
            if ready is None:  # what the program itself wrote has been read
                idle_timeout = DRAIN_IDLE_TIMEOUT
            elif size and idle_timeout:
                idle_timeout, idle_time = DRAIN_FLOWING_IDLE_TIMEOUT, 0.0

    def reap(self) -> int:
        with self.kill_lock, self.lock:
            self.is_reaped = True
            return reap_started(self.process)

    def close(self) -> None:
        with self.lock:
            self.has_exited = True
            kept = set(self.outputs) - {self.terminal} if self.channel.has_effect else set()
            for descriptor in self.descriptors - kept:
                os.close(descriptor)
        for descriptor in kept:
            discard_in_background(descriptor)


def discard_in_background(descriptor: int) -> None:
    """Keep a pipe open, so that a background process neither blocks nor gets SIGPIPE."""

    def discard_output() -> None:
        while os.read(descriptor, DEFAULT_PIPE_SIZE):
            pass
        os.close(descriptor)

    WORKERS.submit(discard_output)


def enlarge_pipe(descriptor: int) -> None:
    try:
        fcntl.fcntl(descriptor, F_SETPIPE_SZ, BULK_PIPE_SIZE)
    except OSError:
        pass  # the user's pipe quota is exhausted, which only costs speed


def open_terminal() -> tuple[int, int]:
    try:
        return os.openpty()
    except OSError:
        if os.path.ismount("/dev/pts"):
            raise
    os.makedirs("/dev/pts", exist_ok=True)  # forkd's init does not mount it
    subprocess.run(["mount", "-t", "devpts", "devpts", "/dev/pts"], capture_output=True, check=False)
    return os.openpty()


def set_controlling_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def set_terminal_size(descriptor: int, size: list[int]) -> None:
    columns, rows = size
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def run_command(
    channel: Channel,
    argv: list[str],
    directory: str = "",
    env: list[str] | None = None,
    timeout: float = 0,
    has_stdin: bool = False,
    merge_output: bool = False,
    terminal: list[int] | None = None,
    is_live: bool = False,
    max_output: int = -1,
) -> dict[str, object]:
    path = channel.resolve_path(directory)
    # A concurrent Eval may remove a variable.
    variables = {name: value for name in os.environb if (value := os.environb.get(name)) is not None}
    variables.pop(b"OLDPWD", None)
    variables[b"PWD"] = os.path.normpath(path)
    if terminal:
        variables[b"TERM"] = b"xterm-256color"
    for entry in env or ():
        name, _, value = decode_bytes(entry).partition(b"=")
        variables[name] = value
    if channel.is_canceled:
        raise Canceled
    command = Command(channel, is_live, max_output)
    try:
        streams = command.open_streams(has_stdin, merge_output, terminal)
        command.start([decode_bytes(argument) for argument in argv], path, variables, streams)
        COMMANDS[channel] = command
        channel.queue_frame(START, b"{}")
        status = supervise_command(command, timeout)
    finally:
        COMMANDS.pop(channel, None)
        command.close()
    if command.timed_out:
        return {"code": -1, "timed_out": True}
    if os.WIFSIGNALED(status):
        return {"code": -1, "signal": os.WTERMSIG(status)}
    return {"code": os.WEXITSTATUS(status)}


def supervise_command(command: Command, timeout: float) -> int:
    """Return the wait status."""
    try:
        command.wait_for_exit(timeout)
        command.drain_output()
        if command.kill_done:
            command.kill_done.wait()
        elif command.channel.is_canceled:
            command.kill()
    except Exception:
        try:
            command.kill()
        finally:
            WORKERS.submit(command.reap)
        raise
    if command.kill_error:
        WORKERS.submit(command.reap)
        raise command.kill_error
    return command.reap()


def control_command(target: Channel | None, signal: int = 0, terminal: list[int] | None = None) -> None:
    """Send a signal, resize the terminal or, given neither, kill the command and its descendants."""
    command = COMMANDS.get(target) if target else None
    if not signal and not terminal:
        return command.kill() if command else None
    if command:
        with command.lock:
            if not command.has_exited and not command.is_reaped:
                return (
                    set_terminal_size(command.terminal, terminal) if terminal else os.kill(command.process.pid, signal)
                )
    raise OSError(errno.ESRCH, "the command has exited")
