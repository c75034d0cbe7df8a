"""`skip`: a person says what became of a stuck call, and is believed."""

from sagaop.core import catching, effect, limits, passing, restore, rounds
from sagaop.core.calls import (
    Call,
    Calls,
    CallState,
    Direction,
    Setback,
    Verdict,
)
from sagaop.core.draft import Draft
from sagaop.core.events import Request
from sagaop.core.frozen import replace
from sagaop.core.pinning import pinned
from sagaop.core.plan import Role, Step
from sagaop.core.reads import Part
from sagaop.core.reasons import Reason
from sagaop.core.state import Answer, Failure, Result, Stage, StepRun
from sagaop.core.targets import Refusal, named_calls, named_step, path_below, refuse_children
from sagaop.core.terms import NOT_KNOWN
from sagaop.core.transitions import begin_undo, end, give_up, park, stop_trying, succeed
from sagaop.core.views import (
    awaits_word_on_pivot,
    goes_on,
    has_barrier,
    in_force,
    name_calls,
    no_way_back,
    step_finished,
    terms_of,
)

_NOT_DONE = Setback("it was declared not done")
_KEY_IS_UNKNOWN = (
    " Its undo names the call's key, and may find nothing under it. If the saga goes back, see that the effect is gone."
)


def skip(draft: Draft, request: Request) -> Answer:
    if below := path_below(draft, request):
        return passing.pass_down(draft, below[0], request, below[1])
    stuck, (step, _) = named_calls(draft, request, must_quote_failure=True), named_step(draft, request)
    if awaits_word_on_pivot(draft.plan, draft.saga, step):
        if request.as_done is not False or step_finished(draft.saga, step.name):
            raise Refusal("After a restore, only a pivot that did not happen can be skipped; retry.")
        restore.release(draft)
        draft.saga = replace(draft.saga, manually_resolved=True)
        begin_undo(draft, Failure(Reason.MANUALLY_RESOLVED, f"{step.name} was declared not done", step.name))
        return Answer(Result.ACCEPTED, "The saga is being undone.")
    # Lost calls are another question than a call's own outcome, and are asked about once the rest is answered.
    stuck = [call for call in stuck if not _stands_for_lost_calls(draft, call)] or stuck
    refuse_children(stuck)
    _check_skip(draft, request, step, stuck)
    if request.as_done is not False:
        _refuse_if_it_may_double(draft, stuck)
        stuck = [_with_its_terms(draft, step, call) for call in stuck]
    has_output = request.as_done and (request.data is not None or bool(step.do.signals))
    verdict = Verdict(request.as_done is not False, draft.keep(request.data) if has_output else None)
    draft.saga = replace(draft.saga, manually_resolved=True)
    for call in stuck:
        if call.state is CallState.LEASED:
            # That attempt's success would be the better evidence.
            draft.put(replace(call, verdict=verdict))
        else:
            _apply(draft, call, verdict)
    in_flight = not verdict.done and any(call.state is CallState.LEASED for call in stuck)
    unless = ", unless the attempt in flight takes effect or may have" if in_flight else ""
    caution = _KEY_IS_UNKNOWN if verdict.done and any(_undo_may_miss(draft, step, call) for call in stuck) else ""
    return Answer(Result.ACCEPTED, f"{name_calls(stuck)} is recorded as dealt with{unless}.{caution}")


def _undo_may_miss(draft: Draft, step: Step, call: Call) -> bool:
    """No attempt had the effect, so it was made by hand, and a barrier undoes only what came under the call's key."""
    is_by_hand = call.id.direction is Direction.DO and not in_force(call) and step.do.kind == "call"
    return is_by_hand and draft.rules_of(call).undo_can_run and has_barrier(draft.plan, draft.saga, step)


def _check_skip(draft: Draft, request: Request, step: Step, stuck: list[Call]) -> None:
    named, pivot = name_calls(stuck), draft.plan.pivot
    if stuck[0].id.direction is Direction.UNDO:
        if request.as_done is False:
            raise Refusal(f"The undo of {named} is stuck; skip it once its effect is gone.")
    elif request.as_done is None:
        raise Refusal(f"Say whether {named} took effect: skip it as done or as not-done.")
    elif _stands_for_lost_calls(draft, stuck[0]):
        return
    elif not request.as_done:
        is_caught = all(call.caught is not None or _may_have_been_caught(step, call) for call in stuck)
        if draft.saga.suspect and pivot is not None and not no_way_back(draft.plan, draft.saga, step) and not is_caught:
            advice = f"If you know that it did not, skip {pivot.name} as not-done"
            raise Refusal(f"The pivot {pivot.name} may have happened before the restore. {advice}.")
    elif request.data is not None and len(stuck) > 1:
        advice = f"skip one item at a time, such as {stuck[-1].id.label}"
        raise Refusal(f"One output cannot stand for {len(stuck)} calls; {advice}. Stuck are {named}.")
    elif request.data is not None and request.step == step.name and _had_company(draft, stuck[0]):
        raise Refusal(f"Other items were stuck too, so say whose output this is: skip {stuck[0].id.label}.")
    elif request.data is None and any(call.output is None for call in stuck) and (reader := _reader_of(draft, step)):
        each = f", one item at a time, such as {stuck[-1].id.label}" if len(stuck) > 1 else ""
        raise Refusal(f"{reader} reads the output of {step.name}, so give that output{each}.")


def _refuse_if_it_may_double(draft: Draft, stuck: list[Call]) -> None:
    """With no keys, a call in flight adds to what was done by hand, and accepting the skip would hide that."""
    if sent := [it for it in stuck if it.lease is not None and not it.looking and draft.rules_of(it).is_keyless]:
        raise Refusal(
            f"An attempt at {name_calls(sent)} is in flight, and its service has no idempotency keys. "
            "If you did it by hand, it may now happen twice; look again once the attempt has ended."
        )


def _with_its_terms(draft: Draft, step: Step, call: Call) -> Call:
    """Lost commits may have sent it, and its undo must name its key as its service got it."""
    if call.id.direction is Direction.UNDO or step.undo is None or not effect.may_be_in_force(call.effect):
        return call
    if terms_of(draft.saga, step, call := pinned(draft, call)) is NOT_KNOWN:
        raise Refusal(
            f"An undo of {call.label} needs its key's format, so first mend the SagaService {step.do.service}."
        )
    return call


def _had_company(draft: Draft, call: Call) -> bool:
    """A failure's id outlives an item that is skipped or heals, so its author may have meant that one."""
    others = (other for other in draft.saga.steps[call.id.step].do if other.id != call.id)
    return call.id.index is not None and any(other.times_stuck for other in others)


def _reader_of(draft: Draft, step: Step) -> str | None:
    """Who may yet read the step's output."""
    if step.undo_reads_output and (step.catch_when is not None or not no_way_back(draft.plan, draft.saga, step)):
        return "Its undo"
    if step.repeat is not None and goes_on(draft.saga, step) and "output" in step.reads(Part.UNTIL).variables:
        return "Its `repeat`"
    # What `finally` reads may always be missing, so it cannot count on this.
    for later in draft.plan.steps if step.role is Role.MAIN else draft.plan.closing:
        reads_it = any(later.reads(part).names_output_of(step.name) for part in Part)
        if reads_it and later is not step and goes_on(draft.saga, later):
            return f"The step {later.name}"
    if draft.saga.failure is None and draft.plan.output_reads.names_output_of(step.name):
        return "The definition's output"
    return None


def _may_have_been_caught(step: Step, call: Call) -> bool:
    return call.unseen and step.catch_when is not None


def _stands_for_lost_calls(draft: Draft, call: Call) -> bool:
    run = draft.saga.steps[call.id.step]
    return run.doubtful and run.stage is Stage.FORWARD and call.id.index is None


def after_attempt_under_verdict(draft: Draft, call: Call, *, left_doubt: bool) -> None:
    assert call.verdict is not None
    if call.verdict.done or not left_doubt or not effect.may_be_in_force(call.effect):
        _apply(draft, call, call.verdict)
    else:
        # It stops trying, so that no attempt is in flight when the person speaks again.
        problem = Setback(
            "it was skipped as not-done during an attempt whose outcome is unknown; look again, then skip"
        )
        park(draft, replace(call, verdict=None, stuck=None), Reason.UNRESOLVED, problem)


def _apply(draft: Draft, call: Call, verdict: Verdict) -> None:
    step, run = draft.step_of(call), draft.saga.steps[call.id.step]
    draft.moved()
    if _stands_for_lost_calls(draft, call):
        others = Calls.of([other for other in run.do if other.id != call.id], run.do.unopened)
        draft.put_run(step.name, replace(run, do=others, doubtful=verdict.done))
        return
    if call.unseen and call.rounds is not None:
        call = replace(call, rounds=replace(call.rounds, next_is_unseen=True))
    was_caught, call = _may_have_been_caught(step, call), replace(call, unseen=False, wait=None, looking=False)
    if call.child is not None and not effect.may_be_in_force(call.effect):
        # That child left nothing, so whatever a person has done in its place cannot be reversed by it.
        call = replace(call, child=None)
    if step.has_effect and not (call.rounds is not None and call.rounds.cut):
        call = replace(call, effect=effect.after_word(call.effect, done=verdict.done))
    if verdict.output is not None:
        call = replace(call, output=verdict.output, output_dropped=False)
    if verdict.done and _is_out_of_rounds(draft, step, call):
        end(draft, replace(call, request=None, problem=None), CallState.DONE)
    elif verdict.done:
        # With no request it can never be repeated, not even after a restore.
        succeed(draft, replace(call, request=None))
    elif not goes_on(draft.saga, step) or call.caught is not None:
        stop_trying(draft, call, CallState.FAILED)
    elif was_caught:
        catching.take_as_caught(draft, call, catching.error_of(Reason.MANUALLY_RESOLVED, _NOT_DONE), _NOT_DONE)
    elif (step.pivot and not draft.saga.forward_only) or not no_way_back(draft.plan, draft.saga, step):
        give_up(draft, call, Reason.MANUALLY_RESOLVED, _NOT_DONE)
    else:
        # After the pivot the saga can only go on, without this call.
        draft.saga = replace(draft.saga, not_done=(*draft.saga.not_done, call.label)[: limits.STUCK_ITEMS_SHOWN])
        rounds.cut_short(draft, call)
        if len(run.do) == 1 and not run.do.unopened and (call.rounds is None or call.rounds.number == 0):
            draft.put_run(step.name, StepRun(skipped=True, outcome=run.outcome))


def _is_out_of_rounds(draft: Draft, step: Step, call: Call) -> bool:
    """Whether it is stuck on what follows a round, which would only get stuck again."""
    is_forward = call.id.direction is Direction.DO and call.caught is None and goes_on(draft.saga, step)
    return is_forward and call.rounds is not None and call.rounds.ended and call.stuck is not Reason.UNRESOLVED
