"""The lease-and-report loop that every Python worker shares: run a task, renew its lease, report its result.

A task whose lease cannot be renewed in time is abandoned, since the coordinator may by then have given it to another.
A result is sent until it is acknowledged, however late: the coordinator's fence decides whether it still counts.
A task that has ended may keep its room until then, so that the reply can carry its saga's next call.

A report is answered when all of it has committed. So while one is on its way, its namespaces' next results wait and
make a batch, and those of other namespaces go in a report of their own.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from sagaop.rpc import worker_pb2 as pb
from sagaop.rpc.coordinator_client import AT_ONCE, BATCH, CoordinatorClient
from sagaop.runtime.errors import Unavailable
from sagaop.runtime.tasks import until_available, wait_for_event
from sagaop.telemetry.logs import fields
from sagaop.telemetry.rationing import Ration

log = logging.getLogger(__name__)

_REPORT_BYTES = 16 * 1024 * 1024
_LAST_REPORT_S = 5.0
# An old operator disowns the leases of sagas that it cannot read. The next request may reach a new one.
_ASK_ANOTHER_S = 0.05
# After any other outcome the call itself comes again, by its queue.
_ENDS_A_CALL = (pb.OUTCOME_DONE, pb.OUTCOME_REFUSED)


def task_fields(task: pb.Task) -> dict[str, object]:
    return fields(
        namespace=task.namespace,
        name=task.object_name,
        saga_id=task.saga_id,
        step=task.step,
        action="undo" if task.undoes else "do",
        attempt=task.attempt,
        trace_id=task.traceparent[3:35],
    )


class Carrier(Protocol):
    """A worker's say in which next calls it gets in the reply to a report."""

    def wants_next(self, ended: pb.Task) -> bool: ...

    def ask(self, ended: Sequence[pb.Task]) -> pb.NextCalls:
        """Says who asks, and what it would have room for in the place of these tasks."""

    def accept(self, carried: pb.Task) -> Callable[[], None] | None:
        """Takes room for it, and gives its `on_room`. None hands it back."""


@dataclass(slots=True)
class _Held:
    task: pb.Task
    renewed_at: float
    on_room: Callable[[], None] | None
    running: asyncio.Task[pb.Result] | None = None
    began: bool = False
    wants_next: bool = False
    reported_at: float | None = None
    disowned_at: float | None = None
    why_stopped: str = "the worker stopped"

    @property
    def duration_s(self) -> float:
        return self.task.lease_duration_ms / 1000


class LeaseKeeper:
    def __init__(self, client: CoordinatorClient, execute: Callable[[pb.Task], Awaitable[pb.Result]]) -> None:
        """`execute` keeps to the task's time-out by itself, and may be cancelled."""
        self.carrier: Carrier | None = None
        self._draining = False
        self._client = client
        self._execute = execute
        self._clock = asyncio.get_running_loop().time
        self._held: dict[str, _Held] = {}
        self._taking_room = 0
        self._results: dict[str, pb.Result] = {}
        self._reporting: set[str] = set()
        self._has_results = asyncio.Event()
        self._has_leases = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        # An outage would otherwise log a line or two for every call in flight.
        self._abandon_lines, self._late_lines = Ration(5, 5.0), Ration(5, 5.0)

    def __len__(self) -> int:
        """The tasks that take up room."""
        return self._taking_room

    def start(self, task: pb.Task, leased_at: float, on_room: Callable[[], None]) -> None:
        """`leased_at` is on the event loop's clock. `on_room` is called once another task may take its place."""
        held = self._held[task.lease] = _Held(task, leased_at, on_room)
        self._taking_room += 1
        held.running = asyncio.create_task(self._run(held))
        held.running.add_done_callback(lambda running: self._ended(held, running))
        self._idle.clear()
        self._has_leases.set()

    async def _run(self, held: _Held) -> pb.Result:
        if self._clock() - held.renewed_at >= held.duration_s:
            return pb.Result(outcome=pb.OUTCOME_RELEASED, message="the lease ran out before the call began")
        held.began = True
        return await self._execute(held.task)

    def _ended(self, held: _Held, running: asyncio.Task[pb.Result]) -> None:
        if running.cancelled():
            outcome = pb.OUTCOME_ABANDONED if held.began else pb.OUTCOME_RELEASED
            result = pb.Result(outcome=outcome, message=held.why_stopped)
        elif error := running.exception():
            log.error("a task failed inside the worker", exc_info=error, extra=task_fields(held.task))
            result = pb.Result(outcome=pb.OUTCOME_UNKNOWN, message=f"the worker failed: {type(error).__name__}")
        else:
            result = running.result()
        self._queue_result(held, result)
        if self.carrier and result.outcome in _ENDS_A_CALL and not self._draining:
            held.wants_next = self.carrier.wants_next(held.task)
        # The next lease need not wait for this report's commit, unless results are piling up.
        if not held.wants_next and len(self._results) <= BATCH:
            self._make_room(held)

    def _queue_result(self, held: _Held, result: pb.Result) -> None:
        result.lease, held.running = held.task.lease, None
        self._results[result.lease] = result
        if held.task.namespace not in self._reporting:
            self._has_results.set()

    def _make_room(self, held: _Held) -> None:
        if on_room := held.on_room:
            held.on_room = None
            self._taking_room -= 1
            on_room()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as loops:
            for loop in (*[self._report] * AT_ONCE, self._renew, self._abandon_expired):
                loops.create_task(loop())

    async def drain(self, timeout_s: float) -> None:
        """Lets tasks finish, then hands back the rest. Call it while `run` is still running."""
        self._draining = True
        await wait_for_event(self._idle, timeout_s)
        for held in self._held.values():
            if held.running is not None:
                held.running.cancel()
        await wait_for_event(self._idle, _LAST_REPORT_S)

    async def _report(self) -> None:
        while True:
            self._has_results.clear()
            if not await until_available(self._report_some, longest_wait_s=0.5):
                await self._has_results.wait()

    async def _report_some(self) -> bool:
        batch, size = list[pb.Result](), 0
        free = (each for each in self._results.values() if self._held[each.lease].task.namespace not in self._reporting)
        for result in islice(free, BATCH):
            batch.append(result)
            if (size := size + len(result.output)) > _REPORT_BYTES:
                break
        if not batch:
            return False
        namespaces = {self._held[result.lease].task.namespace for result in batch}
        self._reporting |= namespaces
        try:
            await self._send(batch)
        finally:
            self._reporting -= namespaces
        return True

    async def _send(self, batch: list[pb.Result]) -> None:
        asking = [held for result in batch if (held := self._held[result.lease]).wants_next]
        next_calls, asked_at = self._ask_for_next(asking)
        reply = await self._client.report(batch, next_calls)
        stale = set(reply.stale)
        again = set() if reply.certain else {lease for lease in stale if self._may_still_count(self._held[lease])}
        for result in batch:
            del self._results[result.lease]
            if result.lease in again:
                self._results[result.lease] = result
                # This reply may hold its next call, which a repeat would bring a second time.
                self._held[result.lease].wants_next = False
                continue
            held = self._held.pop(result.lease)
            if result.lease in stale and self._late_lines.take() is not None:
                log.info("a result came after its lease had ended", extra=task_fields(held.task))
            self._make_room(held)
        for task in reply.tasks:
            if on_room := self.carrier and not self._draining and self.carrier.accept(task):
                self.start(task, asked_at, on_room)
            else:
                held = self._held[task.lease] = _Held(task, asked_at, None)
                self._queue_result(held, pb.Result(outcome=pb.OUTCOME_RELEASED, message="the worker had no room"))
        if not self._held:
            self._idle.set()
        if again:
            await asyncio.sleep(_ASK_ANOTHER_S)

    def _may_still_count(self, held: _Held) -> bool:
        held.disowned_at = held.disowned_at or self._clock()
        return self._clock() - held.disowned_at < held.duration_s

    def _ask_for_next(self, asking: list[_Held]) -> tuple[pb.NextCalls | None, float]:
        """Also gives the earliest time at which a next call may be leased: a repeated report gets the first's lease."""
        now = self._clock()
        if not (asking and self.carrier):
            return None, now
        next_calls = self.carrier.ask([held.task for held in asking])
        next_calls.leases.extend(held.task.lease for held in asking)
        next_calls.repeated = any(held.reported_at is not None for held in asking)
        for held in asking:
            held.reported_at = held.reported_at or now
        return next_calls, min(held.reported_at or now for held in asking)

    async def _shortest_lease_s(self) -> float:
        while not self._held:
            self._has_leases.clear()
            await self._has_leases.wait()
        return min(held.duration_s for held in self._held.values())

    async def _renew(self) -> None:
        disowned = False
        while True:
            duration_s = await self._shortest_lease_s()
            await asyncio.sleep(_ASK_ANOTHER_S if disowned else duration_s / 10)
            disowned = False
            due = [held for held in self._held.values() if self._clock() - held.renewed_at > held.duration_s / 4]
            for start in range(0, len(due), BATCH):
                with suppress(Unavailable):
                    disowned |= await self._renew_some(due[start : start + BATCH], duration_s / 3)

    async def _renew_some(self, batch: list[_Held], timeout_s: float) -> bool:
        """Says whether to ask another operator."""
        sent_at = self._clock()
        reply = await self._client.renew([held.task.lease for held in batch], timeout_s)
        lost = set(reply.lost)
        for held in batch:
            if held.task.lease not in lost:
                held.renewed_at = sent_at
            elif reply.certain:
                self._abandon(held, "the lease was lost")
        return bool(lost) and not reply.certain

    async def _abandon_expired(self) -> None:
        while True:
            await asyncio.sleep(await self._shortest_lease_s() / 10)
            for held in self._held.values():
                if self._clock() - held.renewed_at >= held.duration_s:
                    self._abandon(held, "the worker could not renew the lease")

    def _abandon(self, held: _Held, why: str) -> None:
        if held.running is not None and not held.running.cancelling():
            held.why_stopped = why
            held.running.cancel()
            if self._abandon_lines.take() is not None:
                log.info("abandoned a call: %s", why, extra=task_fields(held.task))
