"""Judges a run by the services' ledgers.

It shares no reasoning with the state machine: `places` reads the graphs from the specs, and a saga is looked at only
for the claims that are judged (its outcome, `outstanding`, `kept`, and the calls that it says it made or caught).
"""

from collections import Counter, defaultdict
from enum import Enum, auto

from sagaop.core.views import kept, outstanding
from tests.sim.completion import faults_of_completion
from tests.sim.places import Leg, Place, Rules, name_of
from tests.sim.providers import name_of_provider

_RATE_WINDOW_MS = 2_000
# A quarter of a second's turns may wait for a worker, and a worker waits up to 750 ms for the lease that it asks for.
_RATE_SLACK_MS = 1_000


class Violation(Exception):
    def __init__(self, check, message):
        super().__init__(check, message)
        self.check, self.message = check, message

    def __str__(self):
        return f"{self.check}: {self.message}"


class Deed(Enum):
    APPLIED = auto()
    UNDONE = auto()
    ERASED = auto()
    """A person removed it, and every trace of its call."""
    WAIVED = auto()
    """A person chose to go on without it, or to keep it."""
    PASSED_OVER = auto()
    """A person chose to go on without knowing what calls a step would have made."""


class Checker:
    def __init__(self, definitions, fail):
        self._rules = {identity: Rules(definition) for identity, definition in definitions.items()}
        self._fail = fail
        self.places = {}
        """By saga id."""
        self._roots = {}
        self._committed_notices = set()
        self._open_calls, self._recent_calls = defaultdict(list), defaultdict(list)
        self._holders, self._locks = {}, {}
        self._hearers, self._announced, self._to_reverse = {}, set(), set()
        self._times_stuck, self._alerts = Counter(), defaultdict(set)

    # What the services see

    def record(self, deed, place, leg):
        if deed is Deed.APPLIED:
            if leg in place.ever:
                self._violated("doubled", place, f"{leg} took effect twice")
            self._enter(place, leg)
        elif deed is Deed.UNDONE:
            if leg not in place.live:
                self._violated("undone twice", place, f"the undo of {leg} took effect twice")
            self._check_order(place, leg)
            self._strike(place, leg)
        elif deed is Deed.ERASED:
            self._strike(place, leg)
            place.ever.discard(leg)
        else:
            place.waived.add(leg if deed is Deed.WAIVED else (leg.step, leg.mark))
        if deed in (Deed.APPLIED, Deed.UNDONE):
            self._check_locks(place, leg)
            for above, _ in place.upwards(leg):
                self._judge(above)

    def _enter(self, place, leg):
        place.ever.add(leg)
        place.live[leg] = None
        is_owed, kept_as = True, []
        for above, path in place.upwards(leg):
            kept_as = [f"{path[0].step}/{name}" for name in kept_as]
            if (is_owed or kept_as) and path[0].mark is None and not above.rules.owes(path[0]):
                kept_as.append(path[0].step)
            if is_owed := is_owed and above.rules.owes(path[0]):
                above.owed[path] = None
            if kept_as:
                above.kept[path] = kept_as

    def _strike(self, place, leg):
        place.live.pop(leg, None)
        for above, path in place.upwards(leg):
            above.owed.pop(path, None)
            above.kept.pop(path, None)

    def _check_order(self, place, leg):
        for above, path in place.upwards(leg):
            # Lost commits may have run the steps after one that is only caught now.
            if path not in above.owed or (place.root.was_restored and _is_caught(above, path[0])):
                return
            later = [other for other in above.owed if above.rules.comes_after(other[0], path[0])]
            if later and place.root.was_restored and len(path) > 1 and _is_unseen(above, path[0]):
                # A stated limit: the round's child is undone before anyone is asked about the rounds after it.
                later = [other for other in later if other[0].step != path[0].step]
            if later:
                self._violated("order", above, f"{name_of(path)} was undone while {name_of(later[0])} was in force")

    def _check_locks(self, place, leg):
        """A saga is taken to hold its locks from the first effect that it answers for, until it finishes."""
        root = place.root
        if root.was_restored or not (names := self._locks.get(root)):
            return
        *_, (_, path) = place.upwards(leg)
        # One that was stopped while it waited runs `finally` without them, and a kept call may land at any time.
        if path in root.kept or (path[0].step in root.rules.closing and root not in self._holders.values()):
            return
        if leg.step in place.rules.closing and _is_caught(place, leg):
            # So may a caught call of `finally`, whose doubt is not resolved.
            return
        for name in names:
            if (holder := self._holders.setdefault(name, root)) is not root:
                self._violated("lock", root, f"{name_of(path)} changed while {holder.key} held {name[1]}")

    def misdirected(self, place, leg, named):
        self._violated("misdirected", place, f"the undo of {leg} names {named}")

    def called(self, place, step, action, connection, now):
        """A call counts until its worker hangs up, or has lost the lease that lets it wait."""
        most = place.rules.steps[step].get("maxConcurrency")
        if most is not None and (count := self._count_open((place.rules, step, action), connection, now)) > most:
            self._violated("concurrency", place, f"{count} calls of {step} are open, over its {most}")

    def called_provider(self, provider, place, connection, now):
        most = provider.spec.get("maxConcurrency")
        if most is not None and (count := self._count_open(provider, connection, now)) > most:
            self._violated("concurrency", place, f"{count} calls to {provider.name} are open, over its {most}")
        if (rate := provider.calls_a_second) is not None:
            times = self._recent_calls[provider]
            times[:] = [at for at in (*times, connection.asked_at) if at > connection.asked_at - _RATE_WINDOW_MS]
            count = sum(at <= connection.asked_at for at in times)
            if count > rate * (_RATE_WINDOW_MS + _RATE_SLACK_MS) / 1000 + 1:
                self._violated(
                    "rate", place, f"{provider.name} allows {rate}/s, and had {count} in {_RATE_WINDOW_MS} ms"
                )

    def _count_open(self, limit, connection, now):
        calls = self._open_calls[limit]
        calls[:] = [each for each in (*calls, connection) if each.held_until > now]
        return len(calls)

    def repeated(self, place, leg, action):
        self._violated("repeated", place, f"the {action} of {leg} came again to a service with no keys, while in doubt")

    def announced(self, place, phase):
        """A call of `finally` is sent, and says how the saga ends. A repeat may be from long ago."""
        if (place, phase) not in self._announced and place.promises:
            self._announced.add((place, phase))
            for _, message in self._faults_of_outcome(place, phase):
                self._violated("finally", place, f"its `finally` began, and {message}")

    def heard(self, place, leg, signals):
        """A step has told a service which signals the wait before it took."""
        for position, signal in enumerate(signals):
            hearer = f"{place.key}/{leg}, as number {position}"
            if (first := self._hearers.setdefault(signal, hearer)) != hearer:
                self._violated("signal", place.root, f"{signal} was taken for {first} and for {hearer}")

    def alerted(self, place, key, stuck):
        self._alerts[place].add(key)
        if len(self._alerts[place]) > self._times_stuck[place]:
            self._violated(
                "alert", place, f"onStuck was called more than the {self._times_stuck[place]} times it stuck"
            )
        if not all(stuck.get(member) for member in ("reason", "step", "message")):
            self._violated("alert", place, f"onStuck does not say what is stuck: {stuck}")

    def visible(self, notice):
        if notice.id not in self._committed_notices:
            self._fail(Violation("notice", f"{notice.id} was published before its commit"))

    def asked_to_reverse(self, place):
        self._to_reverse.add(place)

    # What the sagas say

    def committing(self, batch):
        """What a person does by hand at the moment of a commit is judged by that commit's claims."""
        for saga_id, change in batch.changes.items():
            if change.before is None:
                self.places[saga_id] = self._place_of(change.after)
            self.places[saga_id].promises = False

    def _place_of(self, saga):
        key, *labels = saga.identity.key.split("/")
        if key not in self._roots:
            self._roots[key] = root = Place(key, self._rules[saga.identity.definition])
            names = [_filled(name, saga.input) for name in root.rules.spec.get("locks", ())]
            self._locks[root] = [(saga.identity.namespace, name) for name in names]
        place = self._roots[key]
        for label in labels:
            place = place.child(Leg.read(label))
        return place

    def committed(self, batch):
        self._committed_notices.update(batch.notices)
        for saga_id, change in batch.changes.items():
            place, before, saga = self.places[saga_id], change.before, change.after
            place.record, place.promises = (change.plan, saga), True
            place.may_be_reversed = place.may_be_reversed and saga.failure is None
            if before is not None and before.finished_at and saga.phase != before.phase:
                may_reverse = place.parent is not None or (place in self._to_reverse and not place.rules.pivot)
                if not (may_reverse and before.phase == "Completed" and saga.failure.reason == "Reversed"):
                    self._violated("final", place, f"it was {before.phase}, and moved on")
            if (
                (failure := saga.failure)
                and failure.http_status == 429
                and name_of_provider(place.rules.steps[failure.step])
            ):
                self._violated("throttled", place, f"it is undone because {failure.message}")
            if "onStuck" in place.rules.spec:
                self._judge_alerts(place, change)
            if saga.finished_at is not None and self._locks.get(place):
                self._holders = {name: holder for name, holder in self._holders.items() if holder is not place}
            self._judge(place)

    def _judge_alerts(self, place, change):
        before, saga = change.before, change.after
        self._times_stuck[place] += sum(record.entry.kind == "Stuck" for record in change.records)
        has_turned = before is not None and before.phase != "Stuck" and saga.phase == "Stuck" and not saga.restored
        if has_turned and saga.alerts == before.alerts:
            self._violated("alert", place, "it turned Stuck, and made no call of onStuck")

    def restored(self, sagas, held):
        """`sagas` is the backup. Nothing is promised of a saga until the recovery has reached it."""
        for saga_id, place in self.places.items():
            saga, place.promises = sagas.get(saga_id), False
            place.record = saga and (place.record[0], saga)
            place.is_disowned = place.is_disowned and saga is not None
            place.was_restored = saga_id in held
            is_complete = saga is not None and (saga.outcome or saga.phase) == "Completed"
            place.may_be_reversed = is_complete and (place.parent is not None or place in self._to_reverse)
        for root in self._to_reverse:
            root.was_restored = True
        self._holders.clear()

    def recovered(self):
        """The signals that lost commits gave out are sent again, and other waits may take them."""
        self._hearers.clear()

    def _judge(self, place):
        if not place.promises or place.is_disowned:
            return
        plan, saga = place.record
        phase = saga.phase
        for check, message in self._faults_of_outcome(place, phase):
            self._violated(check, place, message)
        if place.owed:
            admitted = outstanding(plan, saga)
            if omitted := [path for path in place.owed if path[0].step not in admitted]:
                self._violated("outstanding", place, f"{name_of(omitted[0])} is in force, and it lists {admitted}")
        if place.kept:
            self._judge_kept(place, kept(plan, saga), saga.finished_at is not None)
        if saga.finished_at is not None and not place.may_be_reversed:
            for check, message in faults_of_completion(place, place.rules.closing, phase.value):
                self._violated(check, place, f"it has finished, and {message}")
            if phase == "Completed" and "progress" in place.rules.spec and not _shows_its_output(saga):
                self._violated("shown", place, f"its progress is {saga.progress}, and its output {saga.output}")

    def _judge_kept(self, place, admitted, has_finished):
        for path, names in place.kept.items():
            if place.root.was_restored and any(leg.mark is not None for leg in path):
                # Lost commits may have run `finally`, for the other outcome too, and nobody is asked about that.
                continue
            # News of a child's takes time to come.
            if set(names).isdisjoint(admitted) and (has_finished or "/" not in names[-1]):
                self._violated("kept", place, f"{name_of(path)} is in force, and it lists {admitted} as kept")

    def _faults_of_outcome(self, place, phase):
        if phase == "Compensated":
            for path in place.owed:
                yield "leaked", f"it is Compensated, and {name_of(path)} is in force"
            for leg, child in place.children.items():
                if place.rules.owes(leg) and child.rules.closing and _stays_completed(child):
                    yield "leaked", f"it is Compensated, and its child {leg} was never told"
        elif phase == "Completed" and not place.may_be_reversed:
            for check, message in faults_of_completion(place, place.rules.main, None):
                yield check, f"it is Completed, and {message}"

    def _violated(self, check, place, message):
        self._fail(Violation(check, f"{place.key}: {message}"))


def _recorded_call(place, leg):
    run = place.record and place.record[1].steps.get(leg.step)
    return run.do.made.get(leg.index) if run else None


def _is_caught(place, leg):
    return (call := _recorded_call(place, leg)) is not None and call.caught is not None


def _is_unseen(place, leg):
    return (call := _recorded_call(place, leg)) is not None and call.unseen


def _stays_completed(child):
    return child.record is not None and child.record[1].phase == "Completed" and not child.is_disowned


def _shows_its_output(saga):
    """The generator gives both the same member."""
    return saga.output is None or saga.output.get("last") == (saga.progress or {}).get("last")


def _filled(template, input):
    for member, value in input.items():
        template = template.replace(f"${{input.{member}}}", str(value))
    return template
