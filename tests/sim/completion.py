"""What must be in force once steps are done: each call, item, round and child that is wanted, and no other.

What an expression gives is worked out here if it reads only the input or the outcome. For any other, and for which
calls were caught, the saga's word is taken.
"""

from tests.sim.places import Leg, name_of

A_ROUND_FOR_EACH_ITEM = "round >= size(input.items)"
ONLY_IF_COMPLETED = "outcome.phase == 'Completed'"
_NOT_KNOWN = object()


def faults_of_completion(place, steps, mark):
    """The name of each check that fails, and why. `mark` is the outcome, for the steps of `finally`."""
    for name, step in steps.items():
        if name in place.rules.writes and (name, mark) not in place.waived:
            yield from _faults_of_step(place, name, step, mark)


def _faults_of_step(place, name, step, mark):
    saga = place.record[1]
    if (run := saga.steps.get(name)) is None:
        yield "missing", f"{name} never started"
        return
    wanted, may_stay = [], set()
    for index in _items(saga, step, run, mark):
        call = run.do.made.get(index)
        if call is None or call.caught is None:
            wanted += [Leg(name, index, number, mark) for number in _rounds(place, step, call)]
        elif "catchWhen" not in step:
            yield "missing", f"{name} was caught, and has no catchWhen"
        elif step.get("keep") or mark is not None:
            may_stay.add(index)
    for leg in wanted:
        if leg not in place.live and leg not in place.waived:
            yield from _faults_of_child(place, leg) if "saga" in step["do"] else [("missing", f"{leg} is not in force")]
    paths = [(leg,) for leg in place.live]
    paths += [(leg, next(iter(child.owed))[0]) for leg, child in place.children.items() if child.owed]
    for path in paths:
        leg = path[0]
        is_excused = leg in wanted or leg in place.waived or leg.index in may_stay
        if leg.step == name and leg.mark == mark and not is_excused and not _is_lost_ending(place, run, leg):
            yield "stray", f"{name_of(path)} is in force, though it was caught or never wanted"


def _is_lost_ending(place, run, leg):
    """Nothing undoes `finally`, so a round of it that lost commits ran stays, though its loop now ends sooner."""
    if leg.mark is None or leg.round is None or not place.root.was_restored:
        return False
    if (call := run.do.made.get(leg.index)) is None:
        # Its first round was skipped as not done, which leaves no record of the step.
        return run.skipped and leg.round > 0
    return call.rounds is not None and leg.round >= call.rounds.number + 1 - call.rounds.cut


def _faults_of_child(place, leg):
    child = place.children.get(leg)
    if child is None or child.record is None or child.record[1].phase != "Completed":
        yield "missing", f"its child {leg} has not completed"
        return
    for steps, mark in ((child.rules.main, None), (child.rules.closing, "Completed")):
        for check, message in faults_of_completion(child, steps, mark):
            yield check, f"in its child {leg}, {message}"


def _items(saga, step, run, mark):
    when = mark == "Completed" if step.get("when") == ONLY_IF_COMPLETED else _from_input(saga, step.get("when"), True)
    if when is False or (when is _NOT_KNOWN and run.skipped):
        return []
    items = _from_input(saga, step.get("forEach"), None)
    if items is _NOT_KNOWN:
        return [call.id.index for call in run.do]
    return [None] if items is None else range(len(items))


def _rounds(place, step, call):
    if (repeat := step.get("repeat")) is None:
        return [None]
    is_free = "within" not in repeat and step["name"] not in place.spoken_of
    if is_free and repeat["until"] == A_ROUND_FOR_EACH_ITEM:
        return range(len(place.record[1].input["items"]) + 1)
    return range(1 if call is None or call.rounds is None else call.rounds.number + 1 - call.rounds.cut)


def _from_input(saga, expression, default):
    """The value of an expression that just names a member of the input."""
    if expression is None:
        return default
    member = expression.removeprefix("input.")
    return saga.input.get(member, _NOT_KNOWN) if expression != member else _NOT_KNOWN
