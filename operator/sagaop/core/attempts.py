"""How an attempt ends, and what each outcome leads to. `judging` reads the reply, and `effect` says what it proves."""

from sagaop.core import effect, limits
from sagaop.core.actions.invoke import invoke_of
from sagaop.core.calls import Call, CallState, Direction, Head, Lease, Setback
from sagaop.core.catching import catch
from sagaop.core.commands import EntryKind, Hold
from sagaop.core.draft import Draft
from sagaop.core.durations import Millis
from sagaop.core.effect import Evidence
from sagaop.core.events import RenewLease, Report, Tick
from sagaop.core.frozen import replace
from sagaop.core.judging import Finding, Judgement, judge, judge_lookup
from sagaop.core.outcomes import Outcome
from sagaop.core.outside import Then
from sagaop.core.reasons import Reason
from sagaop.core.repair import after_attempt_under_verdict
from sagaop.core.retry import LONGEST_RETRY_AFTER_MS, RetryPolicy
from sagaop.core.state import Stage
from sagaop.core.terms import Idempotency
from sagaop.core.transitions import (
    back_off,
    block,
    get_stuck,
    give_up,
    longest_back_off,
    park,
    stop_trying,
    succeed,
    try_at,
    why_it_cannot_fail,
)
from sagaop.core.values import Json

_SPENDS_AN_ATTEMPT = frozenset({Outcome.DONE, Outcome.REFUSED, Outcome.NOT_APPLIED, Outcome.UNKNOWN})
_OUR_OWN_TROUBLE = frozenset({Outcome.ABANDONED, Outcome.RELEASED})
_LEAVES_DOUBT = frozenset({Evidence.UNKNOWN, Evidence.LOST_SIGHT, Evidence.FAILED})
# Trouble of our own passes quickly, so it does not earn a service's long back-off.
_LONGEST_OWN_BACKOFF_MS = 5_000


def held_call(draft: Draft, event: RenewLease | Report) -> Call | None:
    """The fence: only the holder of the current lease can change a call."""
    call = draft.saga.call(event.call)
    return call if call is not None and call.lease is not None and call.lease.token == event.token else None


def on_renew_lease(draft: Draft, event: RenewLease) -> bool:
    call = held_call(draft, event)
    if call is None or call.lease is None:
        return False
    draft.put(replace(call, lease=replace(call.lease, renewed_at=draft.now), due=draft.now + event.duration_ms))
    return True


def on_report(draft: Draft, event: Report) -> bool:
    call = held_call(draft, event)
    if call is None or call.lease is None:
        return False
    if event.withheld and call.lease.given_twice:
        # The other reply may have reached the worker. If not, the lease runs out.
        return False
    if call.looking:
        _end_lookup(draft, call, event)
        return True
    judged = judge(draft, invoke_of(draft.plan, call), call, event)
    has_barrier = call.terms is None or call.terms.kind is Idempotency.BARRIER
    evidence = effect.evidence_of(
        judged.outcome,
        event.http_status,
        forward=call.id.direction is Direction.DO and has_barrier,
        named=judged.named,
        # A released worker tells of Retry-After only by its time.
        transient=event.transient or event.retry_after_ms > 0,
    )
    if judged.then is Then.FAILED:
        evidence = Evidence.FAILED
    elif judged.outcome is Outcome.DONE:
        call = _answered(draft, call, event, event.output, event.output_dropped)
        judged = judged._replace(problem=Setback("", event.http_status))
    _end_attempt(draft, replace(call, lost_leases=0), judged, evidence, event)
    return True


def _answered(draft: Draft, call: Call, report: Report, output: Json, dropped: bool) -> Call:
    call = replace(call, output=None if dropped else draft.keep_for(call, "reply", output), output_dropped=dropped)
    if (names := invoke_of(draft.plan, call).kept_headers) is None or report.http_status is None:
        return call
    return replace(call, head=Head(report.http_status, {n: v for n, v in report.headers.items() if n in names}))


def on_tick(draft: Draft, event: Tick) -> bool:
    for name, run in draft.saga.steps.items():
        for call in run.do.due_by(draft.now) + run.undo.due_by(draft.now):
            draft.touch(name)
            if call.lease is None:
                continue
            if call.looking:
                _end_lookup(draft, call, Report(call.id, "", Outcome.ABANDONED, message="the lease was lost"))
                continue
            # A lease lost to our own outage says nothing about the call, so it never counts.
            lost = call.lost_leases + (event.serving_since <= call.lease.renewed_at)
            if lost < limits.LOST_LEASES_PER_ATTEMPT:
                judged = Judgement(Outcome.ABANDONED, Setback("the lease was lost"))
            else:
                judged, lost = Judgement(Outcome.UNKNOWN, Setback(f"{lost} leases were lost in a row")), 0
            _end_attempt(draft, replace(call, lost_leases=lost), judged, Evidence.LOST_SIGHT, None)
    return True


def _end_attempt(draft: Draft, call: Call, judged: Judgement, evidence: Evidence, report: Report | None) -> None:
    """With no report, its lease was lost."""
    outcome, problem = judged.outcome, judged.problem
    kind = EntryKind.LEASE_LOST if report is None else EntryKind.ATTEMPT
    retry_after_ms = 0 if report is None else min(report.retry_after_ms, LONGEST_RETRY_AFTER_MS)
    lease, number, rules = call.lease, call.attempts + 1, draft.rules_of(call)
    assert lease is not None
    known = effect.after_attempt(call.effect, evidence, rules, lease.granted_at, draft.now)
    is_throttled = call.terms is not None and outcome is Outcome.NOT_APPLIED and problem.http_status == 429
    spends = outcome in _SPENDS_AN_ATTEMPT and not is_throttled
    call = replace(call, state=CallState.READY, lease=None, due=None, effect=known, attempts=call.attempts + spends)
    if judged.then is Then.FAILED:
        # It stops trying as if it had no attempt left, so a lookup can still find out what it did.
        call = replace(call, attempts_before=call.attempts - _retry(draft, call).attempts)
    if spends and call.throttled_since is not None:
        call = replace(call, throttled_since=None)
    if outcome is Outcome.DONE:
        _record(draft, kind, succeed(draft, call), lease, outcome, number, problem)
        return
    call = _set_back(draft, call, outcome, problem)
    _record(draft, kind, call, lease, outcome, number, problem)
    too_early = outcome is Outcome.REFUSED and effect.is_settling(known, rules, lease.granted_at)
    if call.verdict is not None:
        after_attempt_under_verdict(draft, call, left_doubt=evidence in _LEAVES_DOUBT)
    elif kind is EntryKind.LEASE_LOST and outcome is Outcome.ABANDONED:
        try_at(draft, call, draft.now)
    elif is_throttled and call.terms is not None:
        _after_throttling(draft, call, call.terms.service, retry_after_ms)
    elif spends and _must_look(draft, call, judged, too_early):
        try_at(draft, replace(call, looking=True, lookups=0), draft.now + retry_after_ms)
    elif evidence is not Evidence.UNDONE and _is_caught(draft, call, judged, report):
        return
    elif judged.then is Then.FAILED:
        _after_failure(draft, call, problem)
    elif outcome is Outcome.REFUSED:
        _after_refusal(draft, call, problem, retry_after_ms, too_early)
    else:
        _after_setback(draft, call, outcome, problem, retry_after_ms)


def _set_back(draft: Draft, call: Call, outcome: Outcome, problem: Setback) -> Call:
    # What made a call stuck matters more to its reader than a restart of ours.
    shown = call.problem if call.stuck is not None and outcome in _OUR_OWN_TROUBLE else problem
    # What follows asks the saga whether the pivot may have happened, so it must know of this attempt.
    return draft.put(replace(call, problem=shown, setbacks=call.setbacks + 1))


def _record(
    draft: Draft, kind: EntryKind, call: Call, lease: Lease, outcome: Outcome, number: int, problem: Setback
) -> None:
    draft.record(
        kind,
        call,
        outcome=outcome,
        attempt=number,
        started_at=lease.granted_at,
        http_status=problem.http_status,
        message=problem.message or None,
        by=lease.worker or None,
    )


def _must_look(draft: Draft, call: Call, judged: Judgement, too_early: bool) -> bool:
    """One that may not be repeated is looked up too, which `sendable` sees to."""
    if call.lookup is None or not effect.may_be_in_force(call.effect):
        return False
    # One that was refused too early is repeated whatever its attempts, and a lookup may never be as definite.
    return judged.then is Then.LOOKUP or not (too_early or _has_attempts(draft, call))


def _end_lookup(draft: Draft, call: Call, report: Report) -> None:
    """A lookup only reads, so it spends no attempt, and whatever else becomes of it leaves the doubt as it was."""
    lookup, lease, outcome = invoke_of(draft.plan, call).lookup, call.lease, report.outcome
    assert lease is not None
    retry_after_ms = min(report.retry_after_ms, LONGEST_RETRY_AFTER_MS)
    if lookup is None:
        finding, output, problem = Finding.NO_ANSWER, None, Setback("its definition no longer has the lookup")
    else:
        finding, output, problem = judge_lookup(draft, lookup, call, report)
    call = replace(call, state=CallState.READY, lease=None, due=None)
    counts_from = effect.open_until(call.effect) + (lookup.settle_after_ms if lookup else 0)
    if finding is Finding.FOUND and lookup is not None:
        call = _answered(draft, call, report, output, report.output_dropped and lookup.output is None)
        call = succeed(draft, replace(call, effect=effect.after_lookup(call.effect, found=True), looking=False))
        _record(draft, EntryKind.LOOKUP, call, lease, Outcome.DONE, call.attempts, problem)
        return
    is_proof = finding is Finding.NOT_FOUND and effect.lookup_counts(lease.granted_at, counts_from)
    if is_proof:
        call = replace(call, effect=effect.after_lookup(call.effect, found=False), looking=False)
        problem = Setback(f"{problem.message}, so it had no effect", problem.http_status)
    elif finding is Finding.NOT_FOUND:
        problem = Setback(f"{problem.message} yet, and it may still land", problem.http_status)
    call = _set_back(draft, call, outcome, problem)
    _record(
        draft,
        EntryKind.LOOKUP,
        call,
        lease,
        Outcome.NOT_APPLIED if is_proof else Outcome.UNKNOWN,
        call.attempts,
        problem,
    )
    if call.verdict is not None:
        after_attempt_under_verdict(draft, replace(call, looking=False), left_doubt=False)
    elif is_proof:
        _after_no_effect(draft, call)
    elif finding is Finding.NOT_FOUND:
        try_at(draft, call, max(counts_from, draft.now + retry_after_ms))
    elif outcome in _OUR_OWN_TROUBLE or outcome is Outcome.BLOCKED:
        _after_setback(draft, call, outcome, problem, retry_after_ms)
    elif report.http_status == 429 and lookup is not None and lookup.service is not None:
        _after_throttling(draft, call, lookup.service, retry_after_ms)
    elif (call := replace(call, lookups=call.lookups + 1)).lookups < _retry(draft, call).attempts:
        try_at(draft, call, draft.now + max(back_off(draft, call), retry_after_ms))
    else:
        _keep_trying(draft, call, Reason.UNRESOLVED, retry_after_ms)


def _after_no_effect(draft: Draft, call: Call) -> None:
    # The status of the lookup's reply says nothing of the call, to a catchWhen or to anyone.
    problem = Setback("its outcome was unknown, and its lookup shows that it had no effect")
    call = draft.put(replace(call, problem=problem, stuck=None))
    if _why_it_cannot_fail(draft, call) is Reason.UNRESOLVED:
        stop_trying(draft, call, CallState.FAILED)
    elif not _is_caught(draft, call, Judgement(Outcome.NOT_APPLIED, problem), None):
        _after_setback(draft, call, Outcome.NOT_APPLIED, problem, 0)


def _after_throttling(draft: Draft, call: Call, service: str, retry_after_ms: Millis) -> None:
    if retry_after_ms:
        draft.commands.append(Hold(draft.saga.identity.namespace, service, draft.now + retry_after_ms))
    since = draft.now if call.throttled_since is None else call.throttled_since
    call, due = replace(call, throttled_since=since), draft.now + (retry_after_ms or back_off(draft, call))
    if draft.now - since < limits.THROTTLED_MS:
        try_at(draft, call, due)
    else:
        get_stuck(draft, call, Reason.BLOCKED, due)


def _is_caught(draft: Draft, call: Call, judged: Judgement, report: Report | None) -> bool:
    if call.id.direction is Direction.UNDO or judged.outcome not in _SPENDS_AN_ATTEMPT:
        return False
    is_refused = judged.outcome is Outcome.REFUSED or judged.then is Then.FAILED
    if not is_refused and _has_attempts(draft, call):
        return False
    reason, dropped = (
        Reason.REFUSED if is_refused else Reason.ATTEMPTS_EXHAUSTED,
        bool(report and report.output_dropped),
    )
    return catch(draft, call, reason, judged.problem, report and report.output, dropped)


def _has_attempts(draft: Draft, call: Call) -> bool:
    return call.attempts - call.attempts_before < _retry(draft, call).attempts


def _retry(draft: Draft, call: Call) -> RetryPolicy:
    return draft.step_of(call).retry_of(call.id.direction)


def _after_failure(draft: Draft, call: Call, problem: Setback) -> None:
    """A rule says to stop trying."""
    reason = _why_it_cannot_fail(draft, call)
    if reason is None:
        give_up(draft, call, Reason.REFUSED, problem)
    elif reason is Reason.UNRESOLVED and not effect.must_resolve(call.effect, draft.rules_of(call)):
        stop_trying(draft, call, CallState.FAILED)
    else:
        park(draft, call, reason, problem)


def _after_refusal(draft: Draft, call: Call, problem: Setback, retry_after_ms: Millis, too_early: bool) -> None:
    rules, reason = draft.rules_of(call), _why_it_cannot_fail(draft, call)
    if reason is None:
        # If it is still in doubt, it is resolved or undone when its turn comes.
        give_up(draft, call, Reason.REFUSED, problem)
    elif reason is Reason.UNRESOLVED and not effect.must_resolve(call.effect, rules):
        stop_trying(draft, call, CallState.FAILED)
    elif too_early:
        due = min(draft.now + back_off(draft, call), effect.settles_at(call.effect, rules))
        try_at(draft, call, max(due, draft.now + retry_after_ms))
    elif reason is Reason.UNRESOLVED:
        _after_setback(draft, call, Outcome.NOT_APPLIED, problem, retry_after_ms)
    else:
        _keep_trying(draft, call, reason, retry_after_ms)


def _after_setback(draft: Draft, call: Call, outcome: Outcome, problem: Setback, retry_after_ms: Millis) -> None:
    delay_ms = max(back_off(draft, call), retry_after_ms)
    if outcome in _OUR_OWN_TROUBLE:
        own_ms = min(delay_ms, _LONGEST_OWN_BACKOFF_MS) if call.setbacks > 1 else 0
        try_at(draft, call, draft.now + max(own_ms, retry_after_ms))
    elif outcome is Outcome.BLOCKED:
        block(draft, call, problem, retry_after_ms)
    elif _has_attempts(draft, call):
        try_at(draft, replace(call, stuck=None) if call.stuck is Reason.BLOCKED else call, draft.now + delay_ms)
    elif reason := _why_it_cannot_fail(draft, call):
        _keep_trying(draft, call, reason, retry_after_ms)
    else:
        give_up(draft, call, Reason.ATTEMPTS_EXHAUSTED, problem)


def _keep_trying(draft: Draft, call: Call, reason: Reason, retry_after_ms: Millis) -> None:
    get_stuck(draft, call, reason, draft.now + max(longest_back_off(draft, call), retry_after_ms))


def _why_it_cannot_fail(draft: Draft, call: Call) -> Reason | None:
    if call.id.direction is Direction.UNDO:
        return Reason.UNDO_FAILED
    is_caught = call.caught is not None and draft.saga.failure is None
    if is_caught or draft.saga.steps[call.id.step].stage is not Stage.FORWARD:
        return Reason.UNRESOLVED
    return why_it_cannot_fail(draft, call)
