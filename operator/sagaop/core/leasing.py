"""From a queue to a worker: whether a call can be leased now, and what becomes of it if its service says no."""

from enum import Enum, auto

from sagaop.core import effect
from sagaop.core.actions.invoke import invoke_of, sendable
from sagaop.core.calls import Call, CallId, CallState, Direction, Lease, Setback, Turn
from sagaop.core.commands import Notify, read_call_ref
from sagaop.core.draft import Draft
from sagaop.core.events import Overdue, Permit, TakeLease, TakeNext, TakeTurn
from sagaop.core.frozen import replace
from sagaop.core.outside import Service, Unusable
from sagaop.core.pinning import has_moved, on_present_host, pinned
from sagaop.core.reasons import Reason
from sagaop.core.requests import SERVICES
from sagaop.core.terms import BUILT_IN_SERVICES
from sagaop.core.transitions import block, get_stuck, try_at
from sagaop.core.views import inherited_terms


class _Wait(Enum):
    FOR_A_TURN = auto()
    FOR_RENDERING = auto()
    """Its request holds its key, whose format is only now known."""


def on_permit(draft: Draft, event: Permit) -> bool:
    call = draft.saga.call(event.call)
    if call is None or call.state is not CallState.THROTTLED:
        return False
    draft.put(replace(call, state=CallState.QUEUED))
    return True


def on_turn(draft: Draft, event: TakeTurn | Overdue) -> bool:
    call = draft.saga.call(event.call)
    if call is None or call.state is not CallState.PACED or call.turn is None:
        return False
    if isinstance(event, TakeTurn):
        draft.put(replace(call, state=CallState.QUEUED, turn=call.turn if event.counts else None))
    else:
        problem = Setback(f"the service {call.turn.service} has answered 429 for an hour", 429)
        get_stuck(draft, replace(call, problem=problem), Reason.BLOCKED, None)
    return True


def on_take_lease(draft: Draft, event: TakeLease) -> bool:
    queued = draft.saga.call(event.call)
    if queued is None or queued.state is not CallState.QUEUED or queued.queue != event.queue:
        return False
    call = pinned(draft, queued)
    if lacking := _needs(draft, call) - event.understands:
        problem = Setback(f"waiting for a worker that understands {', '.join(sorted(lacking))}; upgrade the workers")
        if queued.problem != problem:
            draft.put(replace(queued, problem=problem))
        return False
    if (cleared := sendable(draft, call)) is None:
        return False
    match _obstacle(draft, queued, cleared):
        case None:
            _lease(draft, replace(cleared, tries=cleared.tries + 1), event)
            return True
        case _Wait.FOR_RENDERING:
            try_at(draft, replace(cleared, outdated=True), draft.now)
        case _Wait.FOR_A_TURN:
            turn = Turn(_target(draft, cleared) or "", cleared.turn.since if cleared.turn else draft.now)
            draft.put(replace(cleared, state=CallState.PACED, turn=turn))
        case str(why):
            block(draft, replace(cleared, setbacks=cleared.setbacks + 1), Setback(why))
    return False


def _target(draft: Draft, call: Call) -> str | None:
    """The service that its next attempt goes to."""
    action = invoke_of(draft.plan, call)
    return action.lookup.service if call.looking and action.lookup else action.service


def _service(draft: Draft, name: str | None) -> Service | Unusable | None:
    return None if name is None else draft.outside.service(draft.saga.identity.namespace, name)


def _needs(draft: Draft, call: Call) -> frozenset[str]:
    needs = invoke_of(draft.plan, call).needs
    return needs if call.terms is None else needs | {SERVICES}


def _obstacle(draft: Draft, queued: Call, call: Call) -> _Wait | str | None:
    """Text is why the call is blocked."""
    action, target = invoke_of(draft.plan, call), _target(draft, call)
    if target is None and action.service is None:
        return None
    for name in filter(None, (action.service, target)):
        found = _service(draft, name)
        if isinstance(found, Unusable):
            return f"the SagaService {name} is not Ready: {found.why}"
        if found is None and (name not in BUILT_IN_SERVICES or (name == action.service and call.terms is not None)):
            return f"the SagaService {name} does not exist"
    if call.terms is not None and has_moved(draft, call) and _is_bound_to_its_host(draft, call):
        return (
            f"the service {call.terms.service} has left the host {call.terms.host}, where there may be an effect; move "
            "it back or, if the new host has the same data, retry with --force"
        )
    if action.reads_key and call.terms is not None and call.terms.uuid != bool(queued.terms and queued.terms.uuid):
        return _Wait.FOR_RENDERING
    service = _service(draft, target)
    if isinstance(service, Service) and (service.is_closed(draft.now) or (service.is_limited and call.turn is None)):
        return _Wait.FOR_A_TURN
    return None


def _is_bound_to_its_host(draft: Draft, call: Call) -> bool:
    assert call.terms is not None
    is_undo = call.id.direction is Direction.UNDO
    follows_its_call = is_undo and inherited_terms(draft.saga, call, call.terms.service) is not None
    return follows_its_call or effect.may_be_in_force(call.effect)


def _lease(draft: Draft, call: Call, event: TakeLease | TakeNext, *, again: bool = False) -> None:
    service = _service(draft, _target(draft, call))
    ruled = isinstance(service, Service) and bool(service.rules)
    draft.put(
        replace(
            call if call.terms is None or call.lease is not None else on_present_host(draft, call),
            state=CallState.LEASED,
            lease=Lease(event.token, event.worker, draft.now, draft.now, ruled, again),
            due=draft.now + event.duration_ms,
            effect=effect.after_lease(call.effect, draft.now),
        )
    )


def take_next(draft: Draft, wanted: TakeNext) -> CallId | None:
    """Leases a call that this transition has queued for the first time. Retries and recovery go by their notices."""
    for command in list(draft.commands):
        queued = draft.saga.call(read_call_ref(command.notice.id)[1]) if isinstance(command, Notify) else None
        if queued is None or queued.state is not CallState.QUEUED or queued.tries:
            continue
        if effect.may_be_in_force(queued.effect) or queued.queue != wanted.queue or queued.host in wanted.full_hosts:
            continue
        call = pinned(draft, queued)
        # The reply that carries it may be lost, which would leave in doubt a call that can never be repeated.
        if call.terms is not None and draft.rules_of(call).is_keyless:
            continue
        if _needs(draft, call) <= wanted.understands and _obstacle(draft, queued, call) is None:
            _lease(draft, replace(call, tries=1), wanted)
            return call.id
    return None


def take_next_again(draft: Draft, wanted: TakeNext) -> CallId | None:
    """The first reply may never have reached the worker, so the attempt's time counts from now."""
    for run in draft.saga.steps.values():
        for call in run.do.in_state(CallState.LEASED) + run.undo.in_state(CallState.LEASED):
            if call.lease is not None and call.lease.token == wanted.token:
                _lease(draft, call, wanted, again=True)
                return call.id
    return None
