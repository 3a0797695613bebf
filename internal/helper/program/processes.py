"""Starts, finds, kills and reaps processes.

As in internal/shell/scripts/kill.sh, a command's descendants inherit a tag in RLIMIT_LOCKS, which Linux does
not enforce. Unlike a session, a parent or a variable, a daemon keeps it.
"""

from __future__ import annotations

import itertools
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Callable

from .workers import WORKERS

os.stat("/proc/self/stat")  # without it the helper cannot kill a command, and so must not load

RLIMIT_LOCKS = 10
TAG_PREFIX = 1 + int.from_bytes(os.urandom(3), "big")  # distinguishes this helper's tags from another's
TAGS = itertools.count(TAG_PREFIX << 32)
JOB_TAGS = range(1 << 30, 1 << 31)  # those of internal/shell

SPAWN_LOCK = threading.Lock()
STARTED_PIDS: set[int] = set()  # children that their own call reaps


class ProcessInfo:
    def __init__(self, pid: int) -> None:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
        self.pid, self.parent, self.session = pid, int(fields[1]), int(fields[3])
        self.is_zombie = fields[0] == b"Z" and fields[17] == b"1"  # a zombie's other threads may still run
        self.identity = pid, fields[19]  # the start time keeps it unique if the PID is reused

    def get_tag(self) -> int:
        try:
            with open(f"/proc/{self.pid}/limits", "rb", buffering=0) as file:
                return int(file.read(4096).partition(b"Max file locks")[2].split()[0])
        except (OSError, IndexError, ValueError):
            return 0


def list_processes() -> list[ProcessInfo]:
    processes = []
    for name in os.listdir("/proc"):
        try:
            if name.isdigit():
                processes.append(ProcessInfo(int(name)))
        except (FileNotFoundError, ProcessLookupError, PermissionError, IndexError):
            pass  # it has exited, or is hidden
    return processes


def spawn_tagged(spawn: Callable[[], subprocess.Popen[bytes]]) -> tuple[subprocess.Popen[bytes], int]:
    """Call spawn with a new tag in effect. Setting it afterwards would miss a child that forks at once."""
    with SPAWN_LOCK:
        tag, limits = next(TAGS), resource.getrlimit(RLIMIT_LOCKS)
        if limits[1] == resource.RLIM_INFINITY:
            resource.setrlimit(RLIMIT_LOCKS, (tag, limits[1]))
        try:
            process = spawn()
        finally:
            resource.setrlimit(RLIMIT_LOCKS, limits)
        STARTED_PIDS.add(process.pid)
    return process, tag


def reap_started(process: subprocess.Popen[bytes]) -> int:
    """Return the wait status. Popen.wait would report 0 for a child that other code has reaped."""
    process.returncode = -1
    try:
        return os.waitpid(process.pid, 0)[1]
    finally:
        STARTED_PIDS.discard(process.pid)


def open_exit_descriptor(pid: int) -> int:
    """Return a descriptor that becomes readable when the child exits. It does not reap the child."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):  # before Python 3.9 or Linux 5.3
        read_end, write_end = os.pipe()

    def wait_for_exit() -> None:
        try:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        except ChildProcessError:
            pass  # reap_started reports it
        os.close(write_end)

    WORKERS.submit(wait_for_exit)
    return read_end


def add_descendants(pids: set[int], processes: list[ProcessInfo]) -> set[int]:
    children: dict[int, list[int]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process.pid)
    pending = list(pids)
    while pending:
        found = set(children.get(pending.pop(), ())) - pids
        pids |= found
        pending += found
    return pids


def find_tree(leader: int, tag: int, seen: set[tuple[int, bytes]]) -> set[int]:
    """Return the processes that are in leader's session, have tag, are in seen, or descend from one of those."""
    processes = [process for process in list_processes() if not process.is_zombie and process.pid != os.getpid()]
    own_ids = os.getpid(), os.getsid(0)
    # A child that another thread of the agent starts during spawn_tagged inherits the tag too.
    siblings = {process.pid for process in processes if (process.parent, process.session) == own_ids}
    foreign = add_descendants(siblings, processes)
    roots = {
        process.pid
        for process in processes
        if process.session == leader or process.identity in seen or is_tagged(process, tag, foreign)
    }
    pids = add_descendants(roots, processes)
    seen.update(process.identity for process in processes if process.pid in pids)
    return pids


def is_tagged(process: ProcessInfo, tag: int, foreign: set[int]) -> bool:
    return process.pid not in foreign and process.get_tag() == tag


def signal_all(pids: set[int], *signals: int) -> None:
    for number in signals:
        for pid in pids:
            try:
                os.kill(pid, number)
            except OSError:
                pass  # it has exited, or kill_tree reports it


def kill_tree(leader: int, tag: int) -> None:
    """Send SIGTERM to a command and its descendants, and SIGKILL after one second."""
    try:
        terminate_tree(leader, tag)
    except OSError:  # reading /proc needs a free descriptor
        signal_all({-leader}, signal.SIGKILL)
        raise


def terminate_tree(leader: int, tag: int) -> None:
    seen: set[tuple[int, bytes]] = set()
    stopped = find_tree(leader, tag, seen)
    signal_all(stopped, signal.SIGSTOP)  # a stopped process cannot fork, or continue when its child is killed
    pids = stopped and find_tree(leader, tag, seen)
    signal_all(pids, signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT)
    start_time, interval = time.monotonic(), 0.001
    while pids:
        time.sleep(interval)
        interval = min(2 * interval, 0.03)
        pids, elapsed = find_tree(leader, tag, seen), time.monotonic() - start_time
        if elapsed > 1:
            signal_all(pids, signal.SIGSTOP, signal.SIGKILL)
        if pids and elapsed > 5:
            raise OSError(f"processes {sorted(pids)} are still running after SIGKILL")


def reap_adopted() -> None:
    """Reap the orphans of commands and jobs. Any other child's exit status belongs to the agent."""
    try:
        if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return
    except ChildProcessError:
        return
    for process in list_processes():
        if process.is_zombie and process.parent == os.getpid() and process.session != os.getsid(0):
            with SPAWN_LOCK:
                if process.pid not in STARTED_PIDS and is_own_tag(process.get_tag()):
                    try:
                        os.waitpid(process.pid, os.WNOHANG)
                    except ChildProcessError:
                        pass  # another version of the helper has reaped a job's orphan


def is_own_tag(tag: int) -> bool:
    return tag >> 32 == TAG_PREFIX or tag in JOB_TAGS
