"""What one step's service has done for one saga, and what it remembers of that.

A service is as bad as its definition allows. It has a barrier, which stops a call that comes after its undo, only if
it must. It forgets keys unless it is a step that can be undone, with neither `resolve` nor `keyValidFor`. It may replay
its errors, and its refunds may add up. Under `resolve` it stands by a refusal, and commits within `settleAfter`.
A SagaService is as bad as its kind allows, and one of the kind `none` acts on every call.
"""

import json
import math
from dataclasses import dataclass

from sagaop.core.durations import parse_duration
from tests.sim.checker import Deed
from tests.sim.generate import ALREADY_UNDONE, DECLINED, UNDO_REFUSED_WHEN, UNDOES_EFFECT
from tests.sim.places import UNDO, Leg
from tests.sim.providers import name_of_provider
from tests.sim.wire import Reply

TAKES_BACK = "refund"
"""In a child that is an undo, the step that takes the effect back."""


@dataclass(slots=True)
class Key:
    """What a service remembers of an idempotency key."""

    leg: Leg
    action: str
    kept_until: float
    request: tuple | None = None
    reply: Reply | None = None
    """None while the call is in progress."""


class Account:
    def __init__(self, place, name, mark, subject, faults, ledger):
        self.place, self.mark, self.subject, self._faults, self._ledger = place, mark, subject, faults, ledger
        self.spec = spec = place.rules.steps[name]
        self.step = step = place.rules.definition.plan.by_name[name]
        self.writes = name in place.rules.writes
        self.is_final = place.has_no_way_back(name)
        is_caught = "catchWhen" in spec and mark is None and not spec.get("keep")
        self.provider = subject.providers.get(name_of_provider(spec))
        kind = self.provider and self.provider.kind
        self.is_keyless = kind == "none"
        self.resolves = _resolves(spec) or (is_caught and "undo" not in spec) or kind in ("keys", "none")
        needs_barrier = "undo" in spec and (is_caught or not self.is_final) and not self.resolves
        self.has_barrier = needs_barrier or kind == "barrier" or (not self.is_keyless and faults.chance(0.3))
        if kind and "keyValidFor" not in spec:
            self.keeps_keys_ms = self.provider.keeps_keys_ms
        else:
            forgets = self.resolves or self.is_final or "keyValidFor" in spec or "keep" in spec
            self.keeps_keys_ms = step.key_valid_for_ms if forgets else math.inf
        self.refunds_add_up = self.keeps_keys_ms < math.inf and faults.chance(0.7)

        self.keys = {}
        self.live = {}
        """For each leg whose effect is in force, its key and the leases whose attempts were told of it."""
        self.undone = set()
        """The legs whose effects were undone."""
        self.barred = {}
        """The forward keys that an undo has named, each with its leg."""
        self.closed = set()
        """The legs that a child has undone. It names no key."""
        self.has_lost_keys = False
        """A restored record does not know the newest, so it cannot be told that they are barred."""
        self.void = 0, ()
        """A person has stopped the calls that were asked for until then, but for those with these leases."""
        self.in_doubt = {}
        """With no keys: the calls that may have taken effect for all their caller knows, and when each has settled."""
        self._by_hand = set()
        """A call that was never sent has no key yet, so any undo of its leg finds what a person did in its place."""
        self._refunded, self._leg_of, self._outputs = set(), {}, {}

    @classmethod
    def of(cls, place, name, mark, *surroundings):
        if (account := place.accounts.get((name, mark))) is None:
            account = place.accounts[name, mark] = cls(place, name, mark, *surroundings)
        return account

    def leg(self, index, round=None):
        return Leg(self.step.name, index, round, self.mark)

    def http(self, action):
        """What the definition says of the call. None for a task."""
        return self.spec[action].get("http")

    def lookup(self, action):
        return (self.http(action) or {}).get("lookup")

    def has_rule(self, code):
        return self.provider is not None and code in self.provider.codes

    def key_header(self, action):
        return (self.http(action) or {}).get("idempotencyHeader") or (
            self.provider.key_header if self.provider else "Idempotency-Key"
        )

    def settles_within(self, action):
        """How long after an attempt has ended it may still take effect, and whether the service has promised that."""
        step, lookup = self.step, self.lookup(action)
        written = (step.settle_after_ms, self.provider and self.provider.settle_after_ms, self.timeout_ms(action))
        own_ms, binds = next(each for each in written if each is not None), self.resolves and not self.has_barrier
        if lookup is None:
            return own_ms, binds
        return min(parse_duration(lookup["settleAfter"]), own_ms if self.resolves else math.inf), True

    def timeout_ms(self, action):
        return (self.step.undo_timeout_ms if action == "undo" else None) or self.step.timeout_ms

    def shows(self, leg, action):
        """Whether a lookup finds it. Only a barrier hides a call that has been undone."""
        if action == "undo":
            return leg in self.undone or leg in self.barred.values()
        return leg in self.live or (leg in self.undone and not self.has_barrier)

    def is_in_progress(self, leg, action):
        return any((known.leg, known.action, known.reply) == (leg, action, None) for known in self.keys.values())

    def found_nothing(self, leg, action, at):
        if self.in_doubt.get((leg, action), math.inf) <= at:
            del self.in_doubt[leg, action]

    def status(self, action, *choices):
        """The first of them that the definition gives no meaning of its own."""
        http = self.http(action) or {}
        named = [status for name in ("doneOn", "retryOn", "refusedOn") for status in http.get(name, ())]
        return next(status for status in (*choices, 418) if status not in named)

    def declines(self, action):
        return (self.http(action) or {}).get("refusedWhen") in (f"output.{DECLINED}", UNDO_REFUSED_WHEN)

    def effect_id(self, leg):
        return f"{self.place.key}-{leg}"

    def output(self, leg):
        """A step with no effect answers anew each time, so its replies differ after a restore."""
        if not self.writes or leg not in self._outputs:
            self._outputs[leg] = self.subject.reply(self._faults.random, self.step.name, self.effect_id(leg))
        return self._outputs[leg]

    def bars(self, leg, key):
        return self.has_barrier and (key in self.barred or leg in self.closed)

    def apply(self, leg, key):
        self._leg_of[key] = leg
        self._by_hand.discard(leg)
        self.live[leg] = key, set()
        self.record(Deed.APPLIED, leg)
        if leg.step == TAKES_BACK and (undoing := self.place.leg) is not None and undoing.mark == UNDO:
            undone = Account.of(self.place.parent, undoing.step, None, self.subject, self._faults, self._ledger)
            undone.undo_without_a_key(undoing._replace(mark=None))

    def undo(self, leg, forward_key, body):
        """Gives its reply."""
        self.barred[forward_key] = leg
        if (named := self._leg_of.get(forward_key, leg)) != leg:
            self._ledger.misdirected(self.place, leg, f"the key of {named}")
        if leg in self.live and (self.is_keyless or leg in self._by_hand or self.live[leg][0] == forward_key):
            if UNDOES_EFFECT in body and (named := json.loads(body)[UNDOES_EFFECT]) != self.effect_id(leg):
                self._ledger.misdirected(self.place, leg, named)
            self._refunded.add(forward_key)
            self._take_back(leg)
        elif self.is_keyless or (forward_key in self._refunded and self.refunds_add_up):
            self.record(Deed.UNDONE, leg)
        elif self.declines("undo"):
            return Reply.of(400, {"error": ALREADY_UNDONE})
        return Reply.of(200, self.output(leg))

    def undo_without_a_key(self, leg):
        self.closed.add(leg)
        if leg in self.live:
            self._take_back(leg)

    def _take_back(self, leg):
        del self.live[leg]
        self.undone.add(leg)
        self.record(Deed.UNDONE, leg)

    def record(self, deed, leg):
        self._faults.note(self.place.key, "ledger:", leg, deed.name)
        self._ledger.record(deed, self.place, leg)

    def legs(self):
        """All of which it has any trace."""
        return dict.fromkeys(
            [
                *self.live,
                *self._leg_of.values(),
                *(known.leg for known in self.keys.values()),
                *(leg for leg, _ in self.in_doubt),
            ]
        )

    def undos_seen(self):
        """The legs for which an undo has come, whatever it found."""
        begun = [
            leg._replace(mark=None) for leg in self.place.children if leg.mark == UNDO and leg.step == self.step.name
        ]
        keyed = [known.leg for known in self.keys.values() if known.action == "undo"]
        return dict.fromkeys(
            [
                *sorted(self.undone, key=str),
                *self.barred.values(),
                *keyed,
                *begun,
                *(leg for leg, action in self.in_doubt if action == "undo"),
            ]
        )

    def would_say_undone(self, leg):
        """Whether a repeat of the call is sure to get a 410."""
        return self.has_barrier and not self.has_lost_keys and (leg in self.barred.values() or leg in self.closed)

    # What a person can do by hand.

    def stop_in_progress(self, key):
        if key in self.keys and self.keys[key].reply is None:
            del self.keys[key]

    def do_by_hand(self, leg, key):
        if leg in self.undone:
            self.forget(leg)
        if leg not in self.live:
            self._forget_undos(leg)
            self.keys[key] = Key(leg, "do", math.inf, reply=Reply.of(200, self.output(leg)))
            self.apply(leg, key)
            self._by_hand.add(leg)

    def put_back(self, leg):
        """As if its undo had never come."""
        key = next((key for key, each in reversed(self._leg_of.items()) if each == leg), None)
        if leg in self.undone:
            self.do_by_hand(leg, key)
        else:
            self._forget_undos(leg)

    def undo_by_hand(self, leg, forward_key):
        self.barred[forward_key] = leg
        if leg in self.live:
            self._take_back(leg)

    def refund_no_more(self, forward_key):
        self._refunded.discard(forward_key)

    def erase_by_hand(self, leg):
        """As if the call had never come."""
        self.keys.pop(self.live.pop(leg)[0], None)
        self.in_doubt.pop((leg, "do"), None)
        self.record(Deed.ERASED, leg)

    def forget(self, leg):
        """As if neither the call nor its undo had ever come."""
        self._forget_undos(leg)
        self.keys = {key: known for key, known in self.keys.items() if known.leg != leg}
        self.live.pop(leg, None)
        self.in_doubt.pop((leg, "do"), None)
        self.record(Deed.ERASED, leg)

    def _forget_undos(self, leg):
        self.keys = {key: known for key, known in self.keys.items() if (known.leg, known.action) != (leg, "undo")}
        self.barred = {key: each for key, each in self.barred.items() if each != leg}
        self._refunded = {key for key in self._refunded if self._leg_of.get(key) != leg}
        self.in_doubt.pop((leg, "undo"), None)
        self.undone.discard(leg)
        self.closed.discard(leg)
        if (undoing := self.place.children.get(leg._replace(mark=UNDO))) is not None:
            forget_family(undoing)
            del self.place.children[undoing.leg]


def forget_family(place):
    """A person removes by hand all that a child did."""
    for below in list(place.family()):
        below.is_disowned = below.record is not None
        for account in below.accounts.values():
            for leg in account.legs():
                account.forget(leg)


def _resolves(spec):
    undo = spec.get("undo", {})
    needs_an_answer = "saga" in undo or "${output." in json.dumps(undo)
    return spec.get("onUnknown", "resolve" if needs_an_answer else "undo") == "resolve"
