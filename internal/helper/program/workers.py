"""A thread pool, since starting a thread takes longer than a small call."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

WORKER_IDLE_TIMEOUT = 5.0


class WorkerPool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[queue.SimpleQueue[Callable[[], object]]] = []
        self.task_count = 0

    def submit(self, task: Callable[[], object]) -> None:
        with self.lock:
            if self.idle:
                tasks = self.idle.pop()
            else:
                tasks = queue.SimpleQueue()
                threading.Thread(target=self.run_worker, args=(tasks,), daemon=True).start()
            self.task_count += 1
            tasks.put(task)

    def run_worker(self, tasks: queue.SimpleQueue[Callable[[], object]]) -> None:
        while True:
            try:
                task = tasks.get(timeout=WORKER_IDLE_TIMEOUT)
            except queue.Empty:
                with self.lock:
                    if tasks in self.idle:
                        self.idle.remove(tasks)
                        return
                continue
            try:
                task()
            finally:
                del task
                with self.lock:
                    self.task_count -= 1
            with self.lock:
                self.idle.append(tasks)


WORKERS = WorkerPool()
