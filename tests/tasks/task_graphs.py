"""Random task graphs, and a naive scheduler that is the reference for the executor."""

from dataclasses import dataclass, field

import numpy as np

import rascnet


@dataclass
class Task:
    rank: int
    kind: str
    amount: int = 0
    """A duration in nanoseconds, or a size in bytes."""
    peer: int | None = 0
    tag: int | None = 0
    resource: int = 0
    after: list[int] = field(default_factory=list)
    after_start: list[int] = field(default_factory=list)


def draw_tasks(seed, rank_count, count=60):
    """Return tasks in random order, with many ties. Only a wrong match could deadlock them."""
    rng, tasks = np.random.default_rng(seed), []
    while len(tasks) < count:
        rank, peer, tag = rng.integers([rank_count, rank_count, 3]).tolist()
        if rng.random() < 0.5:
            duration_ns, stream = int(rng.choice([0, 500, 1000, 3000])), int(rng.integers(2))
            added = [Task(rank, "compute", duration_ns, resource=stream)]
        else:  # The NIC follows from the peer, so two messages never share a link.
            size = int(rng.choice([0, 1, 500, 1000, 4000]))
            receive = Task(peer, "receive", peer=rank, tag=tag)
            if seed % 3 == 0 and rng.random() < 0.1:
                setattr(receive, rng.choice(["peer", "tag"]), None)
            added = [Task(rank, "send", size, peer, tag, peer % 2), receive]
        for task in added:
            earlier = [index for index, other in enumerate(tasks) if other.rank == task.rank]
            task.after = [index for index in earlier[-4:] if rng.random() < 0.4]
            task.after_start = [index for index in earlier[-4:] if rng.random() < 0.15]
        tasks += added
    positions = rng.permutation(len(tasks)).tolist()
    for task in tasks:
        task.after = [positions[index] for index in task.after]
        task.after_start = [positions[index] for index in task.after_start]
    return [tasks[index] for index in np.argsort(positions)]


def build_workload(tasks, rank_count, **options):
    builder = rascnet.TaskGraphBuilder(rank_count, **options)
    for index, task in enumerate(tasks):
        common = {"name": str(index), "after": map(str, task.after)}
        common["after_start"] = map(str, task.after_start)
        if task.kind == "compute":
            builder.add_compute(task.rank, f"{task.amount}ns", stream=task.resource, **common)
        elif task.kind == "send":
            common |= {"tag": task.tag, "nic": task.resource}
            builder.add_send(task.rank, task.peer, task.amount, **common)
        else:
            builder.add_receive(task.rank, task.peer, tag=task.tag, **common)
    return builder


class NaiveScheduler:
    """Rescans all tasks at each time. Each two ranks have their own link of 1 byte per ns."""

    def __init__(self, tasks, latency_ns, eager_bytes):
        self.tasks, self.eager_bytes = tasks, eager_bytes
        self.latency_ns = latency_ns
        self.start, self.finish, self.release = {}, {}, {}
        self.envelope, self.arrival = {}, {}
        self.queues, self.posted, self.unexpected = {}, [], []
        self.now = 0
        while self.now is not None:
            while self._take_step():
                pass
            times = (self.finish, self.release, self.envelope)
            later = [time for each in times for time in each.values() if time > self.now]
            self.now = min(later, default=None)

    def _has_passed(self, times, index):
        return times.get(index, float("inf")) <= self.now

    def _take_step(self):
        for queue in self.queues.values():
            if queue and self._has_passed(self.release, queue[0]):
                del queue[0]
        for index in sorted(self.envelope, key=lambda index: (self.tasks[index].rank, index)):
            if self.envelope[index] == self.now:
                del self.envelope[index]
                self.unexpected.append(index)
                return self._match_oldest()
        for index, task in enumerate(self.tasks):
            is_ready = all(self._has_passed(self.finish, each) for each in task.after)
            if is_ready and index not in self.start and set(task.after_start) <= self.start.keys():
                queue = self.queues.setdefault((task.rank, task.kind, task.resource), [])
                if task.kind != "receive" and index not in queue:
                    queue.append(index)
                if task.kind == "receive" or queue[0] == index:
                    return self._start_task(index, task)
        return False

    def _start_task(self, index, task):
        now = self.start[index] = self.now
        if task.kind == "compute":
            self.finish[index] = self.release[index] = now + task.amount
        elif task.kind == "receive":
            self.posted.append(index)
        else:
            is_remote = task.peer != task.rank
            self.release[index] = now + is_remote * max(task.amount, 1)
            self.arrival[index] = self.release[index] + is_remote * self.latency_ns
            self.envelope[index] = now + is_remote * self.latency_ns
            if task.amount <= self.eager_bytes:
                self.finish[index] = now
        return self._match_oldest()

    def _match_oldest(self):
        for send_index in self.unexpected:
            for index in self.posted:
                send, receive = self.tasks[send_index], self.tasks[index]
                if (
                    send.peer == receive.rank
                    and receive.peer in (None, send.rank)
                    and receive.tag in (None, send.tag)
                ):
                    self.unexpected.remove(send_index)
                    self.posted.remove(index)
                    self.finish[index] = max(self.now, self.arrival[send_index])
                    is_remote = send.peer != send.rank
                    first_byte = self.start[send_index] + is_remote * (self.latency_ns + 1)
                    notice = self.now + is_remote * self.latency_ns
                    self.finish.setdefault(send_index, max(first_byte, notice))
                    return True
        return True
