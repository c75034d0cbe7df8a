"""The call that the answer to a report carries."""

from dataclasses import replace

import pytest

from sagaop.core.commands import Notify, Withdraw
from sagaop.core.events import Restore, TakeNext
from sagaop.core.outcomes import Outcome
from tests.core.driver import LEASE_MS, TIMEOUT_MS, Run, call_id, write

NEXT = TakeNext("next", LEASE_MS, "builtin")


@pytest.mark.parametrize(("status", "name"), [(200, "c"), (400, "undo a")])
def test_a_report_leases_the_call_that_it_leads_to(status, name):
    run = Run(write("a"), write("b"), write("c"))
    run.answer("a")
    run.answer("b", status, next=NEXT)
    assert (run.carried, run.queued) == (call_id(name), [])
    assert sum(isinstance(each, Notify) - isinstance(each, Withdraw) for each in run.commands) == 0

    assert run.report(name, "next", 200)
    assert run.saga.finished_at is not None


def test_one_branch_is_carried_and_the_others_are_queued():
    run = Run(write("a"), write("b"), write("c", after=["a"]))
    run.answer("a", next=NEXT)

    assert (run.carried, run.queued, run.outstanding) == (call_id("b"), ["c"], ["a", "b"])


@pytest.mark.parametrize("change", [{"queue": "shop/theirs"}, {"full_hosts": frozenset({"b"})}])
def test_a_worker_is_not_given_a_call_that_it_cannot_make(change):
    run = Run(write("a"), write("b"))
    run.answer("a", next=replace(NEXT, **change))

    assert (run.carried, run.queued) == (None, ["b"])


def test_a_call_in_doubt_is_not_carried():
    run = Run(write("a"), write("b"), first=Restore())
    run.ask("retry")
    run.answer("a", next=NEXT)

    assert (run.carried, run.queued) == (None, ["b"])


def test_a_repeated_report_gets_the_same_lease_whose_time_then_counts_anew():
    run = Run(write("a"), write("b"))
    token = run.lease("a")
    run.report("a", token, 200, next=NEXT)
    run.tick(LEASE_MS - 1)

    assert not run.report("a", token, 200, next=NEXT)
    assert (run.carried, run.call("b").tries) == (call_id("b"), 1)
    run.ask("cancel")
    assert (run.tick(), run.tick(), run.queued) == (LEASE_MS, TIMEOUT_MS - LEASE_MS, ["undo b"])


def test_a_repeated_report_gets_nothing_once_that_lease_is_lost():
    run = Run(write("a"), write("b"))
    token = run.lease("a")
    run.report("a", token, 200, next=NEXT)
    run.tick()
    run.report("a", token, 200, next=NEXT)

    assert (run.carried, run.queued) == (None, ["b"])


@pytest.mark.parametrize("outcome", [Outcome.RELEASED, Outcome.BLOCKED])
def test_a_lease_that_was_given_twice_may_be_in_use_though_one_reply_went_without_it(outcome):
    run = Run(write("a"), write("b"))
    token = run.lease("a")
    for _ in range(2):
        run.report("a", token, 200, next=NEXT)

    assert not run.report("b", "next", outcome, withheld=True)
    assert run.outstanding == ["a", "b"]
    run.ask("cancel")
    assert (run.tick(), run.tick(), run.queued) == (LEASE_MS, TIMEOUT_MS - LEASE_MS, ["undo b"])


@pytest.mark.parametrize(("reports", "withheld"), [(1, True), (2, False)])
def test_a_lease_is_handed_back_by_the_only_one_who_can_have_had_it(reports, withheld):
    run = Run(write("a"), write("b"))
    token = run.lease("a")
    for _ in range(reports):
        run.report("a", token, 200, next=NEXT)

    assert run.report("b", "next", Outcome.RELEASED, withheld=withheld)
    assert (run.outstanding, run.queued) == (["a"], ["b"])
