"""One round of the engine: compute what the first sagas in line do, within a budget, and commit it.

The states come from a cache, with no lock, and the commit refuses any change that started from a stale one. Such a saga
is read again and goes back in line. Whatever else goes wrong is narrowed down to one saga, which is set aside.
"""

import asyncio
from dataclasses import dataclass, field, replace

from sagaop.coordinator.aside import Aside, RowHeld
from sagaop.coordinator.clock import StoreClock
from sagaop.coordinator.folding import Folder
from sagaop.coordinator.line import Line, Subject, Waiter
from sagaop.coordinator.payloads import PayloadGone
from sagaop.coordinator.plans import StillCompiling
from sagaop.coordinator.ports import Session
from sagaop.coordinator.work import Admission, Admitted, Done
from sagaop.core import limits
from sagaop.core.events import Report, Tick
from sagaop.core.records import Batch, Change
from sagaop.core.state import Saga
from sagaop.expressions.budget import Heavy
from sagaop.runtime.errors import TooSlow, Unavailable

# A round's budget. It is also how long the event loop, and a saga that has just come, may have to wait.
ROUND_S = 0.008
ROUND_ALONE_S = 0.064
"""While only one namespace is at work, nobody else waits, and fewer commits do more."""
ROUND_BRIEF_S = 0.002
"""Just after a round for quiet namespaces: their sagas are under way, and wait for one round at each commit."""
ROUND_ROWS = 2_000
ROUND_BYTES = 4 * 1024 * 1024
_LOADS = 48
# Other replicas and the controller hold a row for the length of a commit. Longer than this, it is someone else.
_PATIENCE_S = 0.5
_TRIES_ON_TIME = 3
_COMPILING_S = 0.2


@dataclass(slots=True)
class _Folded:
    change: Change
    waiters: list[Waiter]
    results: list[Done]


@dataclass(slots=True)
class Round:
    session: Session
    line: Line
    folder: Folder
    clock: StoreClock
    aside: Aside
    taken: list[Waiter] = field(default_factory=list)
    """All that it took from the line, for its caller to fail if it raises Unavailable."""
    batches: list[Batch] = field(default_factory=list)
    answers: list[tuple[Waiter, Done]] = field(default_factory=list)
    """These and the batches are for its caller to announce, once the session has ended."""
    later: list[tuple[float, list[Waiter]]] = field(default_factory=list)
    """To go back in line after so many seconds."""
    heavy: list[tuple[Heavy, Waiter]] = field(default_factory=list)
    """To go back in line once that evaluation has been run, away from the event loop."""
    served: int = 0
    """How many sagas its budget was good for."""
    _ids: set[Subject] = field(default_factory=set)
    _until: float = 0
    _rows: int = 0
    _bytes: int = 0

    async def run(self, subjects: list[Subject], budget_s: float, *, fresh: bool = False) -> None:
        states = await self._states([each for each in subjects if isinstance(each, str)], fresh)
        now, folded = self.clock.now(), list[_Folded]()
        self._until, self._ids = self.folder.stopwatch() + budget_s, set(states)
        for subject in subjects:
            if isinstance(subject, str) and subject not in states:
                continue
            if waiters := self.line.take(subject):
                self.taken += waiters
                self.served += 1
                if isinstance(subject, str):
                    one = await self._advance(subject, states[subject], waiters, now)
                else:
                    one = await self._admit(waiters, now)
                folded += [one] if one else []
            if self._is_spent():
                break
        if folded:
            await self._commit(now, folded)

    async def _states(self, saga_ids: list[str], fresh: bool) -> dict[str, Saga | Exception | None]:
        states: dict[str, Saga | Exception | None] = {}
        missing: list[str] = []
        for saga_id in saga_ids:
            if (state := self.aside.blocker(saga_id) or (None if fresh else self.session.cached(saga_id))) is not None:
                states[saga_id] = state
            elif len(missing) < _LOADS:
                missing.append(saga_id)
            else:
                break
        if missing or not self.clock.is_set:
            _, loaded = await self.clock.timing(self.session.load(missing))
            states |= {saga_id: loaded.get(saga_id) for saga_id in missing}
        return states

    def _is_spent(self) -> bool:
        return self._rows >= ROUND_ROWS or self._bytes >= ROUND_BYTES or self.folder.stopwatch() >= self._until

    def _count(self, change: Change) -> None:
        self._rows += 1 + len(change.records) + 2 * len(change.notices) + 2 * len(change.withdrawn)
        self._bytes += sum(map(len, change.payloads.values()))

    async def _admit(self, waiters: list[Waiter], now: int) -> _Folded | None:
        # Its repeats will find its claim.
        self.line.put_back(waiters[1:])
        admission = waiters[0].work
        assert isinstance(admission, Admission)
        if admission.resumes is not None:
            # A commit tells its changes apart by their ids.
            if admission.resumes[0] in self._ids:
                self.later.append((0, waiters[:1]))
                return None
            self._ids.add(admission.resumes[0])
        try:
            change = await self.folder.admit(self.session, admission, now, waiters[0].evaluated)
        except Heavy as heavy:
            # The evaluation may read the saga's id, which must then be the same next time.
            waiters[0].work = replace(admission, resumes=admission.resumes or self.folder.new_start(now))
            self.heavy.append((heavy, waiters[0]))
            return None
        except Unavailable:
            raise
        except Exception as error:
            self.answers.append((waiters[0], error))
            return None
        self._count(change)
        assert change.claim is not None
        return _Folded(change, waiters[:1], [Admitted(change.claim, change.after)])

    async def _advance(
        self, saga_id: str, state: Saga | Exception | None, waiters: list[Waiter], now: int
    ) -> _Folded | None:
        try:
            if isinstance(state, Exception):
                raise state
            change = None if state is None else await self.folder.begin(self.session, state)
        except StillCompiling:
            self.later.append((_COMPILING_S, [self._without_caller(each) for each in waiters]))
            return None
        except Exception as error:
            if isinstance(error, Unavailable) and error is not state:
                raise
            self._give_up(waiters, error)
            return None
        if change is None:
            self.answers += [(waiter, None) for waiter in waiters]
            return None
        results, loaded = list[Done](), dict[str, object]()
        for waiter in waiters:
            assert isinstance(waiter.work, tuple)
            try:
                results.append(
                    await self.folder.apply(self.session, change, waiter.work[1], now, loaded, waiter.evaluated)
                )
            except Heavy as heavy:
                self.heavy.append((heavy, self._without_caller(waiters.pop(len(results)))))
                break
            except Unavailable:
                raise
            except Exception as error:
                if isinstance(error, PayloadGone) and await self._stale([change]):
                    waiters[0].conflicts += 1
                    self.line.put_back(waiters)
                    return None
                self.aside.add(saga_id, change.after.identity.namespace, error)
                results.append(error)
            if self._is_spent() or sum(map(len, change.payloads.values())) >= ROUND_BYTES:
                break
        self._count(change)
        self.line.put_back(waiters[len(results) :])
        return _Folded(change, waiters[: len(results)], results) if results else None

    async def _stale(self, changes: list[Change]) -> set[str]:
        """The ids of the sagas that are no longer as their changes found them."""
        _, states = await self.clock.timing(self.session.load([change.after.id for change in changes]))
        stored = {saga_id: state.revision for saga_id, state in states.items() if isinstance(state, Saga)}
        return {it.after.id for it in changes if it.before is None or stored.get(it.after.id) != it.before.revision}

    async def _commit(self, now: int, folded: list[_Folded]) -> None:
        try:
            at, good = await self.clock.timing(self.session.commit(now, [each.change for each in folded]))
        except Exception as error:
            if isinstance(error, Unavailable) and not isinstance(error, TooSlow):
                raise
            raise CommitFailed(error, [each.waiters for each in folded]) from None
        committed = [each for each in folded if each.change.after.id in good]
        self.batches.append(Batch(now, [each.change for each in committed]))
        for each in committed:
            self.answers += zip(each.waiters, each.results, strict=True)
            if self.aside.troubles and not any(isinstance(result, Exception) for result in each.results):
                self.aside.clear(each.change.after.id)
        refused = [each for each in folded if each.change.after.id not in good]
        if not -limits.CLOCK_AHEAD_MS <= at - now <= limits.COMMIT_WITHIN_MS:
            for each in refused:
                self._try_again(each.waiters, TimeoutError("its transition takes too long"))
        elif refused:
            await self._find_claims([each for each in refused if each.change.before is None])
            await self._read_again([each for each in refused if each.change.before is not None])

    def _try_again(self, waiters: list[Waiter], error: Exception) -> None:
        waiters[0].lapses += 1
        if waiters[0].lapses < _TRIES_ON_TIME:
            self.line.put_back(waiters)
        else:
            self._give_up(waiters, error, blocks=True)

    async def _find_claims(self, refused: list[_Folded]) -> None:
        claims = await self.session.claims([each.change.after.identity for each in refused]) if refused else {}
        for each in refused:
            identity = each.change.after.identity
            taken = ValueError(f"the object or saga id of {identity.key!r} already belongs to another identity")
            self.answers.append((each.waiters[0], Admitted(claims[identity], None) if identity in claims else taken))

    async def _read_again(self, refused: list[_Folded]) -> None:
        if not refused:
            return
        stale = await self._stale([each.change for each in refused])
        now = asyncio.get_running_loop().time()
        for each in refused:
            saga_id, first = each.change.after.id, each.waiters[0]
            if saga_id in stale:
                first.conflicts, first.held_since = first.conflicts + 1, None
                self.line.put_back(each.waiters)
                continue
            first.held_since = now if first.held_since is None else first.held_since
            if now - first.held_since < _PATIENCE_S and saga_id not in self.aside.troubles:
                self.later.append((max(now - first.held_since, 0.002), each.waiters))
            else:
                self._give_up(each.waiters, RowHeld())

    def _give_up(self, waiters: list[Waiter], error: Exception, *, blocks: bool = False) -> None:
        self.answers += [(waiter, error) for waiter in waiters]
        if isinstance(subject := waiters[0].subject, str):
            rest_s = self.aside.add(subject, waiters[0].namespace, error, blocks=blocks)
            # Its worker will not send a report again, and it is good for as long as its lease is.
            reports = [
                _kept(each) for each in waiters if isinstance(each.work, tuple) and isinstance(each.work[1], Report)
            ]
            if reports and isinstance(error, RowHeld | TooSlow | TimeoutError):
                self.later.append((rest_s, reports))

    def _without_caller(self, waiter: Waiter) -> Waiter:
        """Reports and Ticks come in groups, which must not wait for one that will take long."""
        if not isinstance(waiter.work, tuple) or not isinstance(waiter.work[1], Report | Tick):
            return waiter
        self.answers.append((waiter, Postponed()))
        return _kept(waiter)

    def fail_alone(self, waiters: list[Waiter], error: Exception) -> None:
        self._give_up(waiters, error, blocks=True)


def _kept(waiter: Waiter) -> Waiter:
    assert isinstance(waiter.work, tuple)
    saga_id, event = waiter.work
    # With nobody to hand it to, a report must lease no next call.
    event = replace(event, next=None) if isinstance(event, Report) else event
    return Waiter((saga_id, event), waiter.namespace, None, evaluated=waiter.evaluated)


class Postponed(Exception):
    """The event has yet to be applied, and its caller is not kept waiting for that."""


class CommitFailed(Exception):
    """Nothing was committed, and one of these sagas may be why."""

    def __init__(self, error: Exception, sagas: list[list[Waiter]]) -> None:
        self.error, self.sagas = error, sagas
