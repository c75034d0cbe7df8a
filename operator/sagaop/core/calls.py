"""One call, and the calls of one step. These are also the stored format: add fields with defaults, and rename none."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Self, TypeAlias

from sagaop.core.durations import Instant
from sagaop.core.effect import NEVER_SENT, Effect
from sagaop.core.frozen import Value, replace
from sagaop.core.payloads import Payload
from sagaop.core.reasons import Reason
from sagaop.core.terms import Terms
from sagaop.core.values import Json

BUILT_IN_QUEUE = "builtin"
"""Served by `sagaop worker`. A user's queue is `<namespace>/<name>`, so it can never be this one."""
ALERT_STEP = "on-stuck"
"""The step that `onStuck` becomes. No user's step can have this name."""

ItemIndex: TypeAlias = int | None
"""Of an item in a forEach. A step with no forEach has None, as does a call that stands for items that are not known."""


class Direction(StrEnum):
    DO = "do"
    UNDO = "undo"


class CallState(StrEnum):
    READY = "ready"
    """Waiting for its time, or with none, for a resume or its turn."""
    THROTTLED = "throttled"
    """Waiting for a permit."""
    PACED = "paced"
    """Waiting for its turn at a SagaService."""
    QUEUED = "queued"
    LEASED = "leased"
    WAITING = "waiting"
    """A sleep or a signal."""
    STARTING = "starting"
    """Its child has been sent for, and has yet to answer."""
    DELEGATED = "delegated"
    """Its child is running, or being reversed."""
    CLEARING = "clearing"
    """Its failure is caught, and what it may have done is being undone."""
    PARKED = "parked"
    """Only a person can move it."""
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"
    """Not tried again, because the saga is being undone."""


ENDED_STATES = frozenset({CallState.DONE, CallState.FAILED, CallState.STOPPED})
OPEN_STATES = tuple(state for state in CallState if state not in ENDED_STATES)
IN_LINE_STATES = (CallState.THROTTLED, CallState.PACED, CallState.QUEUED)
"""It is due, and only waits to be let through."""
CHILD_STATES = (CallState.STARTING, CallState.DELEGATED)
IN_FLIGHT_STATES = (CallState.LEASED, *CHILD_STATES)


class Setback(Value, frozen=True):
    message: str
    http_status: int | None = None
    body: str | None = None
    """The start of the reply or the signal that failed. It may be secret, so status never shows it."""


class Lease(Value, frozen=True):
    token: str
    worker: str
    granted_at: Instant
    renewed_at: Instant
    ruled: bool = False
    """Its service had replyRules, so the reply cannot be judged without them."""
    given_twice: bool = False
    """A repeated report has had it too, and the reply to either may be the one that reaches the worker."""


class Turn(Value, frozen=True):
    """A call's place in the line for a service. It lasts until the attempt has ended."""

    service: str
    since: Instant


class Head(Value, frozen=True):
    """As much of a reply's status and headers as the definition reads."""

    status: int
    headers: dict[str, str] = {}


class Verdict(Value, frozen=True):
    """A person's word on a stuck call, kept until the attempt in flight has ended."""

    done: bool
    output: Payload | None = None


class CallId(Value, frozen=True):
    step: str
    direction: Direction
    index: ItemIndex = None

    @property
    def label(self) -> str:
        return self.step if self.index is None else f"{self.step}[{self.index}]"


class Round(Value, frozen=True):
    """What is kept of a round that has ended."""

    number: int
    output: Payload | None = None
    output_dropped: bool = False
    generation: int = 0
    in_force: bool = False
    sagas: int = 0
    """Its child, with that one's descendants."""
    terms: Terms | None = None
    head: Head | None = None


class Rounds(Value, frozen=True):
    """Where a call stands in a `repeat`. The call itself is the current round."""

    number: int = 0
    previous: Round | None = None
    ended: bool = False
    """The round has succeeded, and what follows it is still to be decided."""
    cut: bool = False
    """The loop ended before this round could happen."""
    deadline: Instant | None = None
    """From `within`."""
    recent: tuple[Round, ...] = ()
    """Earlier rounds that are in force or are collected."""
    packs: tuple[tuple[int, Payload], ...] = ()
    """Older ones still, stored apart, each pack with its first number."""
    any_in_force: bool = False
    undoes: Round | None = None
    """For an undo: the forward round."""
    next_is_unseen: bool = False
    """A person vouched for this round after a restore. The next may have run too, and been undone by hand."""


class Wait(Value, frozen=True):
    """A step that waits for a signal from its family's mailbox."""

    saga_id: str
    id: str
    spec: str
    """Its key in the root's `Plan.waits`."""
    since: Instant
    scope: Json = None
    """As much of its variables as its conditions read, since it is the root that evaluates them."""
    path: str = ""
    """Of its saga in the family."""
    closing: bool = False
    """Its time is up. Only the root knows whether a signal is on its way, so it must say so."""


class Trouble(Value, frozen=True):
    """A stuck call, as a saga's ancestors know it."""

    saga_id: str
    path: str
    """From the saga that holds this, such as `fulfil[2]/charge`. A child held after a restore has no step in it."""
    reason: Reason
    problem: str
    direction: Direction = Direction.DO
    failure_id: str | None = None
    parked: bool = False
    """It is not being tried any more."""

    @property
    def message(self) -> str:
        which = "The undo of" if self.direction is Direction.UNDO else "Step"
        return f"{which} {self.path} is stuck: {self.problem}"


class Standing(Value, frozen=True):
    """What a parent needs to know of a child that is running."""

    troubles: tuple[Trouble, ...] = ()
    waits: tuple[Wait, ...] = ()
    kept: tuple[str, ...] = ()
    past_pivot: bool = False
    descendants: int = 0


class Child(Value, frozen=True):
    id: str
    revision: int = 0
    """The child's, in the newest news of it."""
    standing: Standing = Standing()
    served: tuple[tuple[str, str], ...] = ()
    """In a root: the saga and id of each wait that has been answered, while the news still lists it."""


class Call(Value, frozen=True):
    """One step, or one item of it, in one direction, over all its attempts and rounds."""

    id: CallId
    state: CallState
    started_at: Instant
    effect: Effect = NEVER_SENT
    generation: int = 0
    """Of its key: how often a person has asked for a new one."""
    finished_at: Instant | None = None
    due: Instant | None = None
    """When its back-off, lease, sleep or wait for a signal ends."""

    request: Payload | None = None
    outdated: bool = False
    """Its request is to be rendered anew before it is next sent."""
    queue: str = BUILT_IN_QUEUE
    host: str = ""
    output: Payload | None = None
    output_dropped: bool = False
    problem: Setback | None = None

    attempts: int = 0
    attempts_before: int = 0
    """Those spent before the call got a fresh allowance."""
    tries: int = 0
    """Leases granted, whether or not they spent an attempt."""
    setbacks: int = 0
    """Tries that failed in a row, which set the back-off."""
    lost_leases: int = 0
    notices: int = 0
    lease: Lease | None = None

    stuck: Reason | None = None
    times_stuck: int = 0
    verdict: Verdict | None = None

    rounds: Rounds | None = None
    child: Child | None = None
    wait: Wait | None = None
    caught: Payload | None = None
    """The `error` that its step's catchWhen accepted."""
    unseen: bool = False
    """Lost commits may have done more for it than repeating it would find out, so a person has to look."""

    terms: Terms | None = None
    turn: Turn | None = None
    throttled_since: Instant | None = None
    """Since when every attempt has had a 429."""
    head: Head | None = None
    lookup: Payload | None = None
    """The request that finds out what became of it."""
    looking: bool = False
    """Its next attempt, or the one in flight, is that lookup."""
    lookups: int = 0
    """Those that gave no answer."""

    @property
    def answered(self) -> bool:
        return self.output is not None or self.output_dropped

    @property
    def label(self) -> str:
        return self.id.label if self.rounds is None else f"{self.id.label}#{self.rounds.number}"

    def as_round(self, *, in_force: bool) -> Round:
        sagas = 0 if self.child is None else 1 + self.child.standing.descendants
        number = 0 if self.rounds is None else self.rounds.number
        return Round(number, self.output, self.output_dropped, self.generation, in_force, sagas, self.terms, self.head)


_NONE: frozenset[ItemIndex] = frozenset()


class Calls(Value, frozen=True):
    """A step's calls in one direction, indexed so that no event has to look at them all."""

    unopened: int = 0
    """How many are still to be made."""
    made: dict[ItemIndex, Call] = {}
    by_state: dict[CallState, frozenset[ItemIndex]] = {}
    due: dict[ItemIndex, Instant] = {}
    stuck: frozenset[ItemIndex] = _NONE

    @classmethod
    def of(cls, calls: Iterable[Call], unopened: int = 0) -> Self:
        made = {call.id.index: call for call in sorted(calls, key=lambda call: _order(call.id.index))}
        by_state: dict[CallState, set[ItemIndex]] = {}
        for index, call in made.items():
            by_state.setdefault(call.state, set()).add(index)
        return cls(
            unopened,
            made,
            {state: frozenset(indexes) for state, indexes in by_state.items()},
            {index: call.due for index, call in made.items() if call.due is not None},
            frozenset(index for index, call in made.items() if call.stuck is not None),
        )

    def with_call(self, call: Call) -> Self:
        index, by_state, due, stuck = call.id.index, self.by_state, self.due, self.stuck
        old = self.made.get(index)
        if old is None or old.state is not call.state:
            by_state = {**by_state, call.state: by_state.get(call.state, _NONE) | {index}}
            if old is not None and (others := by_state.pop(old.state) - {index}):
                by_state[old.state] = others
        if call.due != due.get(index):
            due = due.copy()
            if call.due is None:
                del due[index]
            else:
                due[index] = call.due
        if (call.stuck is not None) != (index in stuck):
            stuck = stuck ^ {index}
        return replace(self, made={**self.made, index: call}, by_state=by_state, due=due, stuck=stuck)

    def __iter__(self) -> Iterator[Call]:
        return iter(self.made.values())

    def __len__(self) -> int:
        return len(self.made)

    def count(self, *states: CallState) -> int:
        return sum([len(self.by_state.get(state, _NONE)) for state in states])

    def in_state(self, *states: CallState) -> list[Call]:
        return self.at([index for state in states for index in self.by_state.get(state, _NONE)])

    def at(self, indexes: Iterable[ItemIndex]) -> list[Call]:
        """In the order of their items."""
        return [self.made[index] for index in sorted(indexes, key=_order)]

    def due_by(self, now: Instant) -> list[Call]:
        if not self.due or min(self.due.values()) > now:
            return []
        return self.at([index for index, due in self.due.items() if due <= now])

    @property
    def all_done(self) -> bool:
        return not self.unopened and len(self.by_state.get(CallState.DONE, _NONE)) == len(self.made)

    @property
    def any_open(self) -> bool:
        return not ENDED_STATES.issuperset(self.by_state)

    @property
    def items_made(self) -> int:
        return len(self.made) - (None in self.made)


def _order(index: ItemIndex) -> int:
    return -1 if index is None else index


NO_CALLS = Calls()
