"""After a restore, the services may have seen more than the record shows."""

import pytest

from sagaop.core.events import Controls, Restore
from sagaop.core.keys import undone_key
from sagaop.resources.projection import project
from tests.core.driver import DAY_MS, TIMEOUT_MS, Run, charge, final, http, pivot, signal, write


def restored_after_a(*later, **fields):
    run = Run(write("a"), *later, **fields)
    run.answer("a", 200, {"ok": True})
    run.send(Restore())
    return run


def test_a_restored_saga_waits_with_every_step_possibly_in_force():
    run = restored_after_a(write("b"), write("c"), first=Controls(deadline_ms=1_000))
    run.tick(DAY_MS)

    assert (run.phase, run.outstanding, run.queued, run.saga.due) == ("Stuck", ["a", "b", "c"], [], None)
    assert not run.send(Restore())


def test_a_lease_from_before_the_restore_is_void():
    run = Run(write("a"))
    token = run.lease("a")
    run.send(Restore())

    assert not run.report("a", token, 400)


def test_a_finished_saga_is_left_alone():
    run = Run(write("a"))
    run.answer("a")

    assert not run.send(Restore())
    assert run.phase == "Completed"


def test_retry_runs_from_the_start_in_order_under_the_same_keys_and_past_the_deadline():
    run = restored_after_a(write("b"), write("c"), first=Controls(deadline_ms=1_000))
    keys = [run.key("a"), run.key("b")]
    run.tick(DAY_MS)
    run.ask("retry")
    for name in "abc":
        assert run.queued == [name]
        run.answer(name)

    assert (run.phase, [run.key("a"), run.key("b")]) == ("Completed", keys)


@pytest.mark.parametrize("how", ["cancel", "retry meets an undone step"])
def test_going_back_undoes_even_the_steps_that_never_started(how):
    run = restored_after_a(write("b"), write("c"), write("d", when="input.wanted"), input={"wanted": False})
    if how == "cancel":
        run.ask("cancel")
    else:
        run.ask("retry")
        run.answer("a", 410)
    # The 410 has shown that a is not in force.
    for name in "cba" if how == "cancel" else "cb":
        assert run.queued == [f"undo {name}"]
        run.answer(f"undo {name}")

    assert (run.phase, run.outstanding) == ("Compensated", [])


def test_a_saga_whose_record_was_lost_starts_held():
    run = Run(write("a"), write("b"), first=Restore())

    assert (run.phase, run.outstanding, run.queued) == ("Stuck", ["a", "b"], [])


def test_a_saga_that_was_being_undone_goes_on_back():
    run = Run(write("a"), write("b"), write("c"))
    run.answer("a")
    run.answer("b", 400)
    run.send(Restore())
    assert (run.phase, run.outstanding, run.queued) == ("Stuck", ["a"], [])

    run.ask("retry")
    assert run.queued == ["undo a"]


def test_a_charge_that_cannot_be_rebuilt_is_left_to_a_person():
    run = restored_after_a(write("b"), charge())
    run.ask("cancel")
    run.tick(TIMEOUT_MS)

    assert (run.phase, run.call("charge").stuck, run.queued) == ("Stuck", "Unresolved", [])


def test_a_done_charge_is_not_repeated_once_its_key_has_expired():
    run = Run(charge(), signal(), write("c"))
    run.answer("charge", 200, {"id": "ch_1"})
    run.tick(2 * DAY_MS)
    run.send(Restore())
    run.ask("retry")
    assert (run.call("charge").stuck, run.queued) == ("KeyExpired", [])

    run.skip("charge", as_done=True)
    assert (run.phase, run.output("charge")) == ("Running", {"id": "ch_1"})


@pytest.mark.parametrize(("status", "outstanding"), [(422, ["a", "charge"]), (410, ["a"])])
def test_only_a_410_proves_that_a_repeated_charge_is_not_in_force(status, outstanding):
    run = restored_after_a(signal(), charge(do=http("charge/do", "${steps.approve.output}")))
    run.ask("retry")
    run.answer("a")
    run.ask("signal", signal="go", data="other than the lost signal")
    run.answer("charge", status)

    assert run.outstanding == outstanding


def test_a_charge_that_was_being_resolved_may_have_been_reworded_since():
    run = Run(charge())
    run.answer("charge", 500, times=3)
    run.send(Restore())
    run.ask("retry")
    run.tick(2 * TIMEOUT_MS)
    run.answer("charge", 422, times=3)

    assert (run.phase, run.outstanding) == ("Stuck", ["charge"])


@pytest.mark.parametrize("has_run", [True, False])
def test_a_step_skipped_on_a_new_reply_may_have_run_on_the_lost_one(has_run):
    run = restored_after_a(signal(), write("b", when="steps.approve.output"), write("c"))
    run.ask("retry")
    run.answer("a")
    run.ask("signal", signal="go", data=False)
    assert (run.call("b").stuck, run.queued, run.outstanding) == ("Unresolved", [], ["a", "b", "c"])

    run.skip("b", as_done=has_run)
    assert (run.state("b"), "b" in run.outstanding) == ("Skipped", has_run)
    run.answer("c", 400)
    run.answer("undo c")
    assert run.queued == ["undo b" if has_run else "undo a"]


def test_a_list_from_a_new_reply_may_have_been_longer():
    loop = write("b", forEach="steps.approve.output", undo=http("b/undo", "${steps.b.output[index]}"))
    run = restored_after_a(signal(), loop, write("c"))
    run.ask("retry")
    run.answer("a")
    run.ask("signal", signal="go", data=["x"])
    run.answer("b[0]", 200, "first")
    assert (run.phase, run.call("b").stuck, run.queued) == ("Stuck", "Unresolved", [])

    run.ask("cancel")
    run.tick(TIMEOUT_MS)
    run.answer("undo c")
    assert (run.phase, run.call("b").stuck) == ("Stuck", "Unresolved")

    run.skip("b", as_done=False)
    assert (run.queued, run.request("undo b[0]")["body"]) == (["undo b[0]"], '"first"')


def test_each_undo_names_its_own_item_when_a_list_from_a_reply_runs_again():
    run = Run(write("a"), write("b", forEach="steps.a.output"), write("c"), first=Restore())
    run.ask("retry")
    run.answer("a", 200, ["x", "y", "z"])
    sent = [run.key(f"b[{index}]") for index in range(3)]
    run.ask("cancel")
    run.answer("undo c")
    run.skip("b", as_done=False)

    assert run.queued == ["undo b[0]", "undo b[1]", "undo b[2]"]
    assert [undone_key(run.saga, run.call(name)) for name in run.queued] == sent


def test_items_that_were_lost_are_undone_by_hand_and_not_under_a_key_that_was_never_sent():
    run = Run(write("a"), write("b", forEach="steps.a.output"), first=Restore())
    run.ask("cancel")
    run.skip("b", as_done=True)
    assert (run.phase, run.queued, run.outstanding) == ("Stuck", [], ["a", "b"])
    assert "by hand" in run.call("undo b").problem.message

    run.skip("b")
    assert run.queued == ["undo a"]


@pytest.mark.parametrize(("is_in_force", "queued"), [(True, ["b"]), (False, ["undo b"])])
def test_a_step_that_was_skipped_as_done_may_have_been_undone_since(is_in_force, queued):
    run = Run(write("a"), write("b"))
    run.answer("a", 401)
    run.skip("a", as_done=True)
    run.send(Restore())
    run.ask("retry")
    assert (run.call("a").stuck, run.queued) == ("Unresolved", [])

    run.skip("a", as_done=is_in_force)
    assert run.queued == queued


def test_a_hold_is_left_to_settle_and_not_repeated_since_its_undo_may_have_been_sent():
    run = Run(write("a", onUnknown="resolve"))
    run.lease("a")
    run.send(Restore())
    run.ask("cancel")
    run.tick(2 * TIMEOUT_MS - 1)
    assert run.queued == []

    run.tick(1)
    assert run.queued == ["undo a"]


def test_a_back_off_that_ends_before_its_turn_leaves_nothing_due():
    run = Run(write("a"), final("look", readOnly=True))
    run.answer("a")
    run.answer("look", 500)
    run.send(Restore())
    run.ask("retry")
    run.tick(60_000)
    assert (run.queued, run.saga.due) == (["a"], None)

    run.answer("a")
    assert run.queued == ["look"]


def test_with_a_pivot_it_goes_back_only_on_a_word_that_the_pivot_did_not_happen():
    run = restored_after_a(pivot())
    assert run.ask("cancel").result == "TooLate"
    assert run.skip("ship", as_done=True).result == "Refused"

    assert run.skip("ship", as_done=False).result == "Accepted"
    assert (run.queued, run.outstanding) == (["undo a"], ["a"])


def test_status_of_a_restored_pivot_offers_the_skip_and_no_cancel():
    run = restored_after_a(pivot())

    status = project(run.plan, run.saga)

    assert "skip it as not-done" in status["message"]
    assert "cancel" not in status["message"]
    assert run.skip("ship", as_done=False, failure_id=status["steps"][1]["failureId"]).result == "Accepted"


def test_skipping_an_earlier_step_says_nothing_of_the_pivot():
    run = restored_after_a(signal(timeout="1h"), pivot())
    run.ask("retry")
    run.answer("a")
    run.tick()
    assert run.skip("approve", as_done=False).result == "Refused"
    assert (run.phase, run.outstanding) == ("Stuck", ["a", "ship"])

    run.skip("ship", as_done=False)
    assert run.queued == ["undo a"]


def test_a_skip_that_was_waiting_for_an_attempt_does_not_outlive_the_restore():
    run = Run(write("a"))
    run.answer("a", 401)
    run.lease("a")
    run.skip("a", as_done=False)
    run.send(Restore())

    assert (run.phase, run.outstanding, run.saga.failure) == ("Stuck", ["a"], None)


def test_a_call_that_was_undone_and_is_sent_under_a_new_key_has_a_new_undo_too():
    lost = Run(write("a"), pivot())
    lost.answer("a")
    lost.answer("ship", 400)

    run = Run(write("a"), pivot(), first=Restore())
    run.ask("retry")
    run.answer("a", 410)
    run.retry("a", new_key=True)
    run.answer("a")
    run.answer("ship", 401)
    run.skip("ship", as_done=False)

    assert run.key("undo a") != lost.key("undo a")
    # printf '%s' '["install","shop","flow","key-1","a","undo",{"undoesGeneration":1}]' | sha256sum
    assert run.key("undo a") == "08ffb7df537b384865b434082083524b46ab5d8524a5c93b00f68f2ee46f1ffb"
    assert undone_key(run.saga, run.call("undo a")) == run.key("a")
