"""Going back: order, stuck undos, and resolving an unknown outcome."""

import msgspec
import pytest

from sagaop.core.outcomes import Outcome
from tests.core.driver import DAY_MS, MAX_BACKOFF_MS, TIMEOUT_MS, Run, charge, final, http, write


def undoing_a(**more):
    run = Run(write("a", **more), write("b"))
    run.answer("a")
    run.answer("b", 400)
    return run


def test_a_chain_is_undone_from_its_end_including_the_failing_step():
    run = Run(write("a"), write("b"), write("c"), write("d"))
    run.answer("a")
    run.answer("b")
    run.answer("c", 500, times=3)
    for name, outstanding in [("c", ["a", "b", "c"]), ("b", ["a", "b"]), ("a", ["a"])]:
        assert (run.queued, run.outstanding) == ([f"undo {name}"], outstanding)
        run.answer(f"undo {name}")

    assert (run.phase, run.outstanding, run.saga.failure.step) == ("Compensated", [], "c")
    assert [run.state(name) for name in "abcd"] == ["Undone", "Undone", "Undone", "Pending"]


def test_branches_are_undone_together_and_their_root_waits_for_both():
    run = Run(write("a"), write("b"), write("c", after=["a"]), write("d", after=["b", "c"]))
    run.answer("a")
    assert run.queued == ["b", "c"]
    run.answer("b")
    assert run.queued == ["c"]
    run.answer("c")
    run.answer("d", 400)
    assert run.queued == ["undo b", "undo c"]
    run.answer("undo c")
    assert run.queued == ["undo b"]
    run.answer("undo b")
    assert run.queued == ["undo a"]


def test_order_holds_through_a_step_with_no_undo():
    run = Run(write("a"), {"name": "look", "readOnly": True, "do": http("look")}, write("c"), write("d"))
    for name in ("a", "look", "c"):
        run.answer(name)
    run.answer("d", 400)

    assert (run.queued, run.outstanding) == (["undo c"], ["a", "c"])


def test_when_a_branch_fails_nothing_starts_and_calls_in_flight_settle_first():
    run = Run(write("a"), write("b", after=[]), write("c", after=[]), write("d", after=["b"]))
    in_flight = run.lease("b")
    run.answer("a", 400)
    assert run.queued == []

    run.report("b", in_flight, 200)
    assert (run.queued, run.state("c"), run.state("d")) == (["undo b"], "Cancelled", "Pending")


def test_an_undo_has_its_own_attempts():
    run = Run(write("a"), write("b"))
    run.answer("a", 500, times=2)
    run.answer("a")
    run.answer("b", 400)
    run.answer("undo a", 500, times=2)
    assert run.phase == "Compensating"

    run.answer("undo a", 500)
    assert run.phase == "Stuck"


@pytest.mark.parametrize(("status", "times"), [(400, 1), (500, 3), (429, 3)])
def test_a_failed_undo_is_stuck_at_the_longest_back_off_and_heals(status, times):
    run = undoing_a()
    run.answer("undo a", status, times=times)
    assert (run.phase, run.call("undo a").stuck, run.outstanding) == ("Stuck", "UndoFailed", ["a"])
    assert run.saga.failure.step == "b"
    assert 0.75 * MAX_BACKOFF_MS <= run.tick() <= MAX_BACKOFF_MS

    run.answer("undo a")
    assert (run.phase, run.saga.failure.reason) == ("Compensated", "StepRefused")


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (500, 2_000), (401, 3)])
def test_one_undo_failing_1100_times_keeps_back_off_and_history_bounded(status, attempts):
    run = undoing_a(retry={"attempts": attempts})
    size = len(msgspec.msgpack.encode(run.saga))
    for _ in range(1_100):
        run.answer("undo a", status)
        assert 0 < run.tick() <= MAX_BACKOFF_MS
    assert len(run.history) == run.saga.history_length < 40
    assert len(msgspec.msgpack.encode(run.saga)) < size + 400

    run.answer("undo a")
    assert [(entry.kind, entry.outcome) for entry in run.history[-2:]] == [("Attempt", "Done"), ("Finished", None)]


def test_an_unknown_charge_is_repeated_until_it_answers_and_then_refunded():
    run = Run(write("a"), charge())
    run.answer("a")
    key = run.key("charge")
    run.answer("charge", 500, times=3)
    assert (run.phase, run.state("charge"), run.queued) == ("Compensating", "Resolving", ["charge"])

    run.answer("charge", 200, {"id": "ch_1"})
    assert (run.key("charge"), run.queued) == (key, ["undo charge"])
    assert run.request("undo charge")["body"] == '{"charge":"ch_1"}'


def test_a_charge_that_resolves_to_a_refusal_is_not_refunded():
    run = Run(charge())
    run.answer("charge", 500, times=3)
    run.tick(TIMEOUT_MS)
    run.answer("charge", 402)

    assert (run.phase, run.call("undo charge")) == ("Compensated", None)


def test_an_undo_that_needs_no_reply_runs_even_after_a_resolving_refusal():
    run = Run(write("a", onUnknown="resolve"))
    run.answer("a", 500, times=3)
    run.tick(TIMEOUT_MS)
    run.answer("a", 400)

    assert run.queued == ["undo a"]


def test_a_charge_that_surely_did_not_apply_is_not_resolved():
    run = Run(charge())
    run.answer("charge", Outcome.NOT_APPLIED, times=3)

    assert run.phase == "Compensated"


def test_resolving_runs_out_into_stuck_and_heals():
    run = Run(charge())
    run.answer("charge", 500, times=5)
    assert run.phase == "Compensating"
    run.answer("charge", 500)
    assert (run.phase, run.call("charge").stuck, run.outstanding) == ("Stuck", "Unresolved", ["charge"])

    run.answer("charge", 200, {"id": "ch_1"})
    assert (run.phase, run.queued) == ("Compensating", ["undo charge"])


@pytest.mark.parametrize(("fields", "valid_ms"), [({}, DAY_MS), ({"keyValidFor": "10m"}, 600_000)])
def test_resolving_stops_once_the_key_may_be_forgotten(fields, valid_ms):
    run = Run(charge(**fields))
    began = run.now
    run.answer("charge", 500, times=6)
    # An attempt has its time-out to arrive in, and the key must be known then.
    run.tick(began + valid_ms - TIMEOUT_MS - 1 - run.now)
    run.answer("charge", 500)
    run.tick()

    assert (run.phase, run.call("charge").stuck, run.queued, run.saga.due) == ("Stuck", "KeyExpired", [], None)
    assert run.ask("retry").result == "Refused"
    run.skip("charge", as_done=True, data={"id": "ch_9"})
    assert run.request("undo charge")["body"] == '{"charge":"ch_9"}'


def test_a_key_that_expires_in_the_queue_gets_no_lease():
    run = Run(charge())
    run.answer("charge", 500)
    run.tick()
    run.now += DAY_MS

    with pytest.raises(AssertionError, match="not queued"):
        run.lease("charge")
    assert run.call("charge").stuck == "KeyExpired"


@pytest.mark.parametrize("reply", [{}, None, "ok"])
def test_a_refund_with_no_charge_id_is_stuck_naming_the_field_and_never_sent(reply):
    run = Run(charge(), write("b"))
    run.answer("charge", 200, reply)
    run.answer("b", 400)

    undo = run.call("undo charge")
    assert (run.phase, undo.stuck, undo.request, run.outstanding) == ("Stuck", "TemplateError", None, ["charge"])
    assert "output.id" in undo.problem.message


@pytest.mark.parametrize(
    ("step", "replies", "cautions"),
    [
        (write("a"), [401], True),
        (write("a"), [500, 401], False),
        (write("a", keyValidFor="24h"), [401], False),
        (final("a", pivot=True), [401], False),
    ],
)
def test_a_skip_as_done_says_when_a_barrier_cannot_know_the_effect(step, replies, cautions):
    run = Run(step)
    for status in replies:
        run.answer("a", status)

    answer = run.skip("a", as_done=True)

    assert (answer.result, "may find nothing under it" in answer.message) == ("Accepted", cautions)
