"""Everything that can happen to a saga. Any event may come twice or late; one that no longer applies is a no-op."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from sagaop.core.calls import CallId
from sagaop.core.durations import Instant, Millis
from sagaop.core.messages import EventMessage
from sagaop.core.outcomes import Outcome
from sagaop.core.plan import Plan
from sagaop.core.values import Json, digest


@dataclass(frozen=True, slots=True)
class Tick:
    """Do whatever is due."""

    serving_since: Instant = 0
    """Since when a coordinator has been able to renew leases."""


@dataclass(frozen=True, slots=True)
class Permit:
    """There is room for a throttled call."""

    call: CallId


@dataclass(frozen=True, slots=True)
class TakeTurn:
    """Its service has room for a paced call."""

    call: CallId
    counts: bool = True
    """False from a replica that knows no such service. One that does will put the call back in line."""


@dataclass(frozen=True, slots=True)
class Overdue:
    """429s to other calls have kept a paced call waiting for too long."""

    call: CallId


@dataclass(frozen=True, slots=True)
class TakeLease:
    call: CallId
    token: str
    duration_ms: Millis
    queue: str
    worker: str = ""
    understands: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class RenewLease:
    call: CallId
    token: str
    duration_ms: Millis


@dataclass(frozen=True, slots=True)
class TakeNext:
    """With a report: lease the call that it leads to. A repeat of the report has the same token, and gets that call."""

    token: str
    duration_ms: Millis
    queue: str
    worker: str = ""
    understands: frozenset[str] = frozenset()
    full_hosts: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Report:
    call: CallId
    token: str
    outcome: Outcome
    output: Json = None
    output_dropped: bool = False
    message: str = ""
    http_status: int | None = None
    retry_after_ms: Millis = 0
    transient: bool = False
    """The reply had `Retry-After` or `transient-error: true`."""
    next: TakeNext | None = None
    error_body: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those that were asked for, by lower-case name."""
    withheld: bool = False
    """It is not from a worker, but from a coordinator that has left the lease out of its reply."""


class Verb(StrEnum):
    CANCEL = "cancel"
    SUSPEND = "suspend"
    RESUME = "resume"
    RETRY = "retry"
    SKIP = "skip"
    SIGNAL = "signal"
    REVERSE = "reverse"


@dataclass(frozen=True, slots=True)
class Request:
    """A person's one-off action. Its id is consumed once, and answered in `Saga.answers`."""

    id: str
    verb: Verb
    by: str | None = None
    reason: str | None = None
    step: str | None = None
    """A step, one item of it, or a path to a child's, such as `charge[3]` or `fulfil[2]/charge`."""
    failure_id: str | None = None
    as_done: bool | None = None
    signal: str | None = None
    data: Json = None
    """A signal's data, or the output of a step skipped as done."""
    force: bool = False
    new_key: bool = False
    use_latest: bool = False
    latest: Plan | None = None
    """With `use_latest`: the version to move to."""
    objection: str | None = None
    """Why the edge could not accept it; it is answered and changes nothing else."""
    passed: bool = False
    """It was given to the root, which waits for the answer."""
    service_values: Json = None
    """With `latest`: the `values` of the services that it reads, by name."""
    to: str = ""
    """The path of the child that a signal is for. With none, any wait of the family may take it."""

    @property
    def content(self) -> str:
        """A digest of what it asks for. Who asks, and why, are no part of that."""
        asked = [self.verb, self.step, self.failure_id, self.as_done, self.signal, self.data]
        return digest([*asked, self.force, self.new_key, self.use_latest])[:16]


@dataclass(frozen=True, slots=True)
class Controls:
    """What a saga's object asks for, as a whole."""

    owner: str = ""
    generation: int = 0
    deadline_ms: Millis | None = None
    suspend: bool = False
    cancel: bool = False
    deleted: bool = False
    requests: tuple[Request, ...] = ()


@dataclass(frozen=True, slots=True)
class Deleted:
    """Its object is gone."""


@dataclass(frozen=True, slots=True)
class Restore:
    """The record may be older than what the services saw."""


CallEvent: TypeAlias = Permit | TakeTurn | Overdue | TakeLease | RenewLease | Report
Event: TypeAlias = Tick | CallEvent | Request | Controls | Deleted | Restore | EventMessage
