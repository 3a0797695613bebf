"""Times the published Python SDK for the benchmark.

The first line of input holds the fixtures. Each later line requests one sample.
"""

import json
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from time import perf_counter_ns
from typing import Any

from rfb_sdk import RfbClient, Sandbox, SandboxInfo, StreamEventKind

CHUNK = 51200


class WrongResultError(Exception):
    """A call returned something other than the server sent."""


class Jobs:
    """Each job does and checks what its counterpart in calls.go does."""

    def __init__(self, fixtures: dict[str, Any]) -> None:
        noise = b64decode(fixtures["noise"])
        blocks = [noise[at : at + CHUNK] for at in range(0, len(noise), CHUNK)]
        self.size: int = fixtures["transfer_size"]
        self.chunks = [
            blocks[at // CHUNK % len(blocks)][: self.size - at]
            for at in range(0, self.size, CHUNK)
        ]
        self.chunk_file = str(CHUNK)
        self.text = b64decode(fixtures["text"])
        self.greeting = b64decode(fixtures["greeting"])
        self.log_line = b64decode(fixtures["log_line"])
        self.event_count: int = fixtures["event_count"]
        self.entry_count: int = fixtures["entry_count"]
        self.last_entry: str = fixtures["last_entry"]

    def ping(self, sandbox: Sandbox) -> bool:
        return sandbox.ping() is True

    def exec_hello(self, sandbox: Sandbox) -> bool:
        result = sandbox.exec(["hello"])
        return bool(result.exit_code == 0 and self.greeting == result.stdout)

    def exec_text(self, sandbox: Sandbox) -> bool:
        result = sandbox.exec(["text"])
        return bool(result.exit_code == 0 and self.text == result.stdout)

    def write(self, sandbox: Sandbox) -> bool:
        return sandbox.write(self.chunk_file, self.chunks[0]) == CHUNK

    def read(self, sandbox: Sandbox) -> bool:
        return sandbox.read(self.chunk_file).data == self.chunks[0]

    def upload(self, sandbox: Sandbox) -> bool:
        return all(
            sandbox.write(str(self.size), chunk, append=i > 0) == len(chunk)
            for i, chunk in enumerate(self.chunks)
        )

    def download(self, sandbox: Sandbox) -> bool:
        return all(
            sandbox.read(str(self.size), offset=i * CHUNK).data == chunk
            for i, chunk in enumerate(self.chunks)
        )

    def ls(self, sandbox: Sandbox) -> bool:
        entries = sandbox.ls()
        return len(entries) == self.entry_count and entries[-1].name == self.last_entry

    def stream(self, sandbox: Sandbox) -> bool:
        next_event = sandbox.stream(["events"]).next_event
        line, lines, code = self.log_line, 0, None
        while (event := next_event()) is not None:
            if event.data == line:
                lines += 1
            elif event.kind == StreamEventKind.EXIT:
                code = event.code
        return lines == self.event_count and code == 0


@cache
def attach(addr: str, transport: str) -> Sandbox:
    return Sandbox(SandboxInfo(id="bench", guest_addr=addr), RfbClient(), transport)


def sample(jobs: Jobs, request: dict[str, Any]) -> dict[str, int]:
    job = getattr(jobs, request["job"])
    sandbox = attach(request["addr"], request["transport"])
    sandbox.ping()  # replaces a connection that has been idle
    start = perf_counter_ns()
    deadline = start + request["nanoseconds"]

    def repeat(_caller: int) -> int:
        calls = 0
        while job(sandbox):
            calls += 1
            if perf_counter_ns() >= deadline:
                return calls
        raise WrongResultError(request["job"])

    if request["callers"] == 1:
        calls = repeat(0)
    else:
        with ThreadPoolExecutor(request["callers"]) as threads:
            calls = sum(threads.map(repeat, range(request["callers"])))
    return {"Calls": calls, "Elapsed": perf_counter_ns() - start}


def main() -> None:
    jobs = Jobs(json.loads(sys.stdin.readline()))
    print("{}", flush=True)
    for line in sys.stdin:
        print(json.dumps(sample(jobs, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
