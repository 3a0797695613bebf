"""Drives the Python RFB SDK against the server that FORKD_URL names.

driver.py calls TRANSPORT            evaluates each line of input, and replies with a line
driver.py quickstart N [OLD NEW]...  runs the README's Nth Python block, with OLD replaced by NEW
"""

import importlib.metadata
import os
import re
import sys

from rfb_sdk import RfbClient


def drain_events(stream):
    while stream.next_event() is not None:
        pass


def send_and_drain(stream, text):
    try:
        stream.send_input(text)
    finally:
        drain_events(stream)


def stop_and_drain(stream):
    stream.stop()
    drain_events(stream)


def evaluate_calls(transport):
    client = RfbClient()
    scope = {
        "client": client,
        "transport": transport,
        "drain_events": drain_events,
        "send_and_drain": send_and_drain,
        "stop_and_drain": stop_and_drain,
    }
    for line in sys.stdin:
        try:
            eval(line, scope)
            print("ok", flush=True)
        except Exception as error:  # noqa: BLE001 - the test compares it
            print(type(error).__name__, flush=True)


def run_quickstart(number, *edits):
    readme = importlib.metadata.distribution("rfb-sdk").read_text("METADATA")
    code = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[int(number) - 1]
    for old, new in zip(edits[::2], edits[1::2]):
        code = code.replace(old, new)
    scope = {"client": RfbClient()}
    exec(code, scope)  # noqa: S102 - running it is the test
    print("result:", scope["result"].stdout_text, end="")


if __name__ == "__main__":
    if not os.environ.get("FORKD_URL"):
        sys.exit("FORKD_URL is not set")
    {"calls": evaluate_calls, "quickstart": run_quickstart}[sys.argv[1]](*sys.argv[2:])
