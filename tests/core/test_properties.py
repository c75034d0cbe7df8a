"""What holds after any events in any order, on random definitions. Nobody here need tell the truth."""

from dataclasses import dataclass, replace
from functools import partial
from random import Random

import msgspec
import pytest

from sagaop.core import events
from sagaop.core.actions import Signal
from sagaop.core.calls import CallId, Calls, CallState, Direction
from sagaop.core.commands import Alarm, Notify, Record, Withdraw
from sagaop.core.machine import Transition, advance
from sagaop.core.outcomes import Outcome
from sagaop.core.plan import Plan
from sagaop.core.state import Phase, Saga
from sagaop.core.views import failure_id, outstanding, stuck_calls
from tests.core.driver import START, new_saga
from tests.sim.generate import Subject, draw_input, draw_reply, draw_subject

SEEDS = 400


@dataclass
class Move:
    seed: int
    plan: Plan
    before: Saga
    event: events.Event
    now: int
    result: Transition
    loaded: dict
    subject: Subject

    @property
    def after(self):
        return self.result.saga

    def __repr__(self):
        return f"seed {self.seed}, revision {self.before.revision}: {self.event}"


@pytest.fixture(scope="module")
def walks():
    walks = [list(walk(seed)) for seed in range(SEEDS)]
    assert {move.after.phase for moves in walks for move in moves} == set(Phase) - {Phase.PENDING, Phase.REJECTED}
    return walks


@pytest.fixture(scope="module")
def moves(walks):
    return [move for moves in walks for move in moves]


def walk(seed):
    random = Random(seed)
    subject = draw_subject(random, "flow")
    plan, now, finished = subject.definition.plan, START, 0
    saga = new_saga(plan, draw_input(random))
    loaded = {}
    for number in range(120):
        now += random.choice([0, 0, 1, 40, 700])
        event = draw_event(random, subject, plan, saga, f"id-{number}")
        result = advance(plan, saga, event, now, loaded)
        yield Move(seed, plan, saga, event, now, result, loaded, subject)
        plan, saga = result.plan, result.saga
        if (finished := finished + (saga.finished_at is not None)) > 6:
            return


def draw_event(random, subject, plan, saga, id):
    reply = draw_reply(random, "", id)
    call = random.choice([each for each in saga.calls() if each.finished_at is None] or [None])
    if call is not None and random.random() < 0.7:
        if call.state is CallState.THROTTLED:
            return events.Permit(call.id)
        if call.state is CallState.QUEUED:
            return events.TakeLease(call.id, id, 1_000, call.queue)
        if call.state is CallState.LEASED and random.random() < 0.1:
            return events.RenewLease(call.id, call.lease.token, 1_000)
        if call.state is CallState.LEASED:
            outcome = random.choice([*Outcome, *[Outcome.DONE] * 4])
            status = random.choice([404, 410, 422]) if outcome is Outcome.REFUSED else None
            next = random.choice([None, events.TakeNext(id, 1_000, call.queue)])
            return events.Report(call.id, call.lease.token, outcome, reply, http_status=status, next=next)
    return draw_other(random, subject, plan, saga, id, call)


def draw_other(random, subject, plan, saga, id, call):
    reply = random.choice([None, draw_reply(random, "", id), draw_reply(random, "", id)])
    step = plan.by_name[call.id.step] if call and random.random() < 0.8 else random.choice(plan.steps)
    failure, as_done = failure_id(plan, saga, step), random.choice([True, False, None])
    signal = step.do.names[0] if isinstance(step.do, Signal) else None
    named = {"step": random.choice([step.name, call.id.label if call else step.name]), "failure_id": failure}
    if not named["step"].startswith(step.name):
        named["step"] = step.name
    weighted = [
        (20, events.Tick()),
        (0.4, events.Request(id, events.Verb.CANCEL)),
        (0.7, events.Request(id, events.Verb.SUSPEND)),
        (3, events.Request(id, events.Verb.RESUME)),
        (3, events.Request(id, events.Verb.RETRY)),
        (1, events.Request(id, events.Verb.RETRY, latest=subject.fixed.plan)),
        (1, events.Request(id, events.Verb.RETRY, force=True, **named)),
        (1, events.Request(id, events.Verb.RETRY, new_key=True, **named)),
        (5, events.Request(id, events.Verb.SKIP, as_done=as_done, data=reply, **named)),
        (4, events.Request(id, events.Verb.SIGNAL, signal=signal, data=reply)),
        (1, events.Controls("uid", saga.revision, random.choice([None, 4_000]), suspend=random.random() < 0.3)),
        (0.2, events.Deleted()),
        (1.2, events.Restore()),
    ]
    return random.choices([event for _, event in weighted], [weight for weight, _ in weighted])[0]


def test_an_event_repeated_at_once_changes_nothing_but_to_mark_a_carried_lease(moves):
    for move in moves:
        again = advance(move.result.plan, move.after, move.event, move.now, move.loaded)
        expected = with_lease_given_twice(move.after, move.result.carried)
        assert (replace_revision(again.saga, move.after), again.commands) == (expected, []), move


def with_lease_given_twice(saga, call_id):
    if call_id is None:
        return saga
    replace, call, run = msgspec.structs.replace, saga.call(call_id), saga.steps[call_id.step]
    calls = run.calls(call_id.direction).with_call(replace(call, lease=replace(call.lease, given_twice=True)))
    return replace(saga, steps=saga.steps | {call_id.step: run.with_calls(call_id.direction, calls)})


def replace_revision(saga, like):
    return msgspec.structs.replace(saga, revision=like.revision)


def test_a_report_or_request_that_comes_again_later_changes_nothing(walks):
    for moves in walks:
        for position, move in enumerate(moves):
            if isinstance(move.event, events.Report | events.Request):
                for later in moves[position + 1 :: 7]:
                    # A repeat that asks for the next call renews that call's lease, which has its own test.
                    event = replace(move.event, next=None) if isinstance(move.event, events.Report) else move.event
                    again = advance(later.result.plan, later.after, event, later.now, move.loaded)
                    assert (again.applied, again.commands) == (False, []), move
                    assert again.saga is later.after, move


def test_finished_is_final(moves):
    for move in (move for move in moves if move.before.finished_at is not None):
        before, after = move.before, move.after
        kept = {"answers": before.answers, "history_length": before.history_length, "revision": before.revision}
        assert msgspec.structs.replace(after, **kept) == before, move
        assert all(isinstance(command, Record) for command in move.result.commands), move


def test_the_first_cause_is_kept_and_a_compensated_saga_has_nothing_outstanding(moves):
    for move in moves:
        assert move.before.failure in (None, move.after.failure), move
        assert move.after.phase is not Phase.COMPENSATED or outstanding(move.result.plan, move.after) == [], move


def test_nothing_is_due_in_the_past_after_a_tick(moves):
    for move in moves:
        for now in (move.now, move.after.due or move.now + 10**9):
            due = advance(move.result.plan, move.after, events.Tick(), max(now, move.now), move.loaded).saga.due
            assert due is None or due > max(now, move.now), move


def test_a_tick_before_the_due_time_changes_nothing(moves):
    for move in moves:
        if move.after.due is not None and move.after.due > move.now:
            early = advance(move.result.plan, move.after, events.Tick(), move.after.due - 1, move.loaded)
            assert early.saga is move.after, move


def test_a_notice_is_out_exactly_while_its_call_is_queued(walks):
    for moves in walks:
        out = set()
        for move in moves:
            for command in move.result.commands:
                if isinstance(command, Notify):
                    out.add(command.notice)
                elif isinstance(command, Withdraw):
                    out.remove(command.notice)
            assert len(out) == sum(call.state is CallState.QUEUED for call in move.after.calls()), move


def test_the_revision_rises_with_every_change(moves):
    for move in moves:
        assert move.after.revision == move.before.revision + (move.after is not move.before), move
        assert move.after is not move.before or move.result.commands == [], move


def test_no_events_raise_an_alarm(moves):
    for move in moves:
        assert not any(isinstance(command, Alarm) for command in move.result.commands), move


def test_the_indexes_of_a_steps_calls_are_those_built_afresh(moves):
    for move in moves:
        for run in move.after.steps.values():
            for calls in (run.do, run.undo):
                assert calls == Calls.of(calls, calls.unopened), move


def test_requests_end_the_same_together_or_apart(walks):
    accepted = 0
    for seed, moves in enumerate(walks):
        random = Random(seed)
        for move in (move for move in moves if random.random() < (0.3 if move.after.phase is Phase.STUCK else 0.03)):
            plan, saga = move.result.plan, move.after
            call = random.choice([call for run in saga.steps.values() for call in stuck_calls(run)] or [None])
            drawn = [draw_other(random, move.subject, plan, saga, f"together-{number}", call) for number in range(6)]
            requests = tuple(event for event in drawn if isinstance(event, events.Request))
            spec = events.Controls(suspend=saga.suspended_by_spec)
            ending = replace(spec, cancel=random.random() < 0.3, deleted=random.random() < 0.1)

            together = advance(plan, saga, replace(ending, requests=requests), move.now, move.loaded).saga
            for event in (*requests, ending):
                result = advance(plan, saga, event, move.now, move.loaded)
                plan, saga = result.plan, result.saga
            assert replace_revision(together, saga) == saga, (move, requests)
            accepted += sum(saga.answers[request.id].result == "Accepted" for request in requests) > 1
    assert accepted > 100


def test_a_transition_that_is_cut_short_is_finished_by_later_ones(walks):
    cut_short = 0
    for seed, moves in enumerate(walks):
        random = Random(seed)
        for move in (move for move in moves if move.result.commands):
            if isinstance(move.event, events.Report) and move.event.next is not None:
                continue
            result = advance(move.plan, move.before, move.event, move.now, move.loaded, partial(seldom, random))
            cut_short += result.saga.unsettled
            while result.saga.unsettled and result.saga.finished_at is None:
                assert result.saga.due <= move.now or result.saga.restored, move
                # Unlike a Tick, this does nothing of its own.
                nothing = events.Permit(CallId("none", Direction.DO))
                result = advance(result.plan, result.saga, nothing, move.now, move.loaded, partial(seldom, random))
            assert gist(result.plan, result.saga) == gist(move.result.plan, move.after), move
    assert cut_short > 50


def seldom(random):
    return random.random() < 0.3


def gist(plan, saga):
    """Which of two steps fails first may depend on the cut, and so may the calls that are stopped unsent."""
    live = {(call.id, call.state, call.effect) for call in saga.calls() if call.finished_at is None}
    return saga.phase, outstanding(plan, saga), live
