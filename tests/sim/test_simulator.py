import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sagaop.definitions import compile_definition, order_definition
from tests.sim.generate import DEFAULTS, Subject
from tests.sim.world import Summary, simulate

# Few runs reach a call that is sent under a forgotten key, so two are picked for it. In the last, a call of `finally`
# arrives after a reversal.
RUNS = [*((seed, 24) for seed in range(100)), (49, 40), (439, 40), (103092, 40)]


@pytest.fixture(scope="module")
def summary():
    total = Summary()
    for seed, sagas in RUNS:
        total.add(simulate(seed, sagas))
    return total


def test_every_saga_ends_done_once_or_fully_undone(summary):
    assert summary.outcomes.total() == sum(sagas for _, sagas in RUNS)


def test_the_seeds_reach_every_ending_every_way_to_be_stuck_and_every_fault(summary):
    causes = "StepRefused AttemptsExhausted RuleFailed SignalTimeout TemplateError Cancelled Deleted DeadlineExceeded"
    endings = {"Completed", *(f"Compensated, {cause}" for cause in [*causes.split(), "ManuallyResolved"])}
    endings |= {f"Compensated, {cause}" for cause in ("RoundsExhausted", "ChildFailed", "Reversed")}
    assert set(summary.outcomes) == endings
    assert set(summary.stuck) == {
        *(
            "Blocked",
            "UndoFailed",
            "Unresolved",
            "KeyExpired",
            "PastPivot",
            "TemplateError",
            "FinallyFailed",
            "Restored",
        )
    }
    assert set(summary.faults) >= {
        *("notice lost", "notice repeated", "notice late", "request lost", "request repeated", "request late"),
        *("operator crashed before a commit", "operator crashed after a commit", "operator crashed before publishing"),
        *("worker crashed before acknowledging", "worker crashed before reporting", "worker froze before calling"),
        *(
            "commit's reply lost",
            "store outage",
            "queue wiped",
            "restored from a backup",
            "operator froze holding locks",
        ),
        *("commit late", "commit too slow", "row held", "payload loaded", "next call carried"),
        *("cancel", "deadline set", "suspend", "retry", "use latest", "several requests in one event"),
        *("skip accepted", "skip of an item accepted", "forced retry accepted", "new key accepted", "opposite skip"),
        *("request id used again", "signal with bad data", "cancel beside a person's word"),
        *("forgotten key came again", "repeat refused as in progress", "repeat turned away by a gateway"),
        *("service replays an error after applying", "refusal with a status in doneOn", "huge reply", "odd reply"),
        *(
            "message delivered again",
            "message left for later",
            "skip by path accepted",
            "retry by path",
            "alert failed",
        ),
        *("lookup of a call, found", "lookup of a call, not found", "lookup of an undo, found", "lookup failed"),
        *("service throttled in a 200", "service gave its last word", "SagaService suspended", "SagaService deleted"),
    }


def test_the_seeds_run_every_construct(summary):
    assert set(summary.used) == {
        *("keep", "catchWhen, caught", "repeat, polling", "repeat with effects", "progress", "finally", "onStuck"),
        *("locks", "mailbox", "reversal", "restore of a family", "pivot in a child"),
        *("child as a step", "child as an undo", "child of a child", "child reversed"),
        *(f"SagaService of kind {kind}" for kind in ("barrier", "keys", "none")),
    }


def test_it_runs_given_definitions_even_with_long_waits():
    steps = [
        {"name": "hold", "do": {"http": {"url": "http://a/hold"}}, "undo": {"http": {"url": "http://a/free"}}},
        {"name": "cool_off", "do": {"sleep": {"for": "14d"}}},
        {"name": "approve", "timeout": "48h", "do": {"signal": {"name": "approval"}}},
        {"name": "ship", "pivot": True, "do": {"http": {"url": "http://b/ship"}}},
    ]
    subjects = [
        Subject(order_definition(DEFAULTS), draw_input=lambda random: {"orderId": str(random.randrange(10**6))}),
        Subject(compile_definition("slow", {"steps": steps}, DEFAULTS)),
    ]
    total = Summary()
    for seed in range(20):
        total.add(simulate(seed, 10, subjects))

    assert total.outcomes.total() == 200
    assert 70 < total.outcomes["Completed"] < 200


def test_the_next_call_is_carried_only_if_asked():
    def carried(carry):
        # One seed may draw a definition in which no call follows another.
        return sum(simulate(seed, carry=carry).faults["next call carried"] for seed in range(6))

    assert carried("on") > 0
    assert carried("off") == 0


def sim(*arguments, **environment):
    command = [sys.executable, "-m", "tests.sim", *arguments]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True, check=True)


def test_a_seed_replays_identically_in_another_process():
    seed = next(seed for seed in range(100) if simulate(seed, 40).faults["restored from a backup"])
    trace, other = [], []
    simulate(seed, 40, trace=trace)
    simulate(seed + 1, 40, trace=other)

    assert len(trace) > 200
    assert trace != other
    for hash_seed in ("1", "2"):
        lines = sim("--replay", str(seed), PYTHONHASHSEED=hash_seed).stdout.splitlines()
        assert lines == [*trace, f"Seed {seed} passed every check."]


def test_the_command_ends_with_a_summary():
    result = sim("--sagas", "80", "--processes", "1")

    assert "Outcomes: 80" in result.stdout
    assert "0 of 2 seeds failed" in result.stdout
    assert result.stderr == ""


def test_a_run_with_a_journal_goes_on_where_it_stopped(tmp_path):
    arguments = ("--sagas-per-seed", "2", "--processes", "1", "--journal", str(journal := tmp_path / "journal"))
    sim("--sagas", "4", *arguments)

    result = sim("--sagas", "6", *arguments)

    assert [json.loads(line)["seed"] for line in journal.read_text().splitlines()] == [0, 1, 2]
    assert "Outcomes: 6" in result.stdout
    assert "3 seeds, between 0 and 2, passed at commit" in result.stdout
