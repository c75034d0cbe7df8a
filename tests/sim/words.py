"""Keeps people's word true.

A skip, a forced retry or a new key says something of a call's effect. At the moment that it is accepted, its author has
done by hand whatever makes it so, and has stopped earlier attempts that are still on their way. That holds only for the
items that they meant and that the answer names. They can do nothing about an attempt that is in flight just then.
"""

import re
from dataclasses import dataclass

from sagaop.core.calls import CallId, Direction
from sagaop.core.commands import EntryKind
from sagaop.core.keys import idempotency_key, undone_key
from sagaop.core.state import Result
from tests.sim.accounts import TAKES_BACK, Account, forget_family
from tests.sim.checker import Deed, Violation

_ITEMS = re.compile(r"\[([0-9, -]+)\]")


@dataclass
class Word:
    entry: dict
    account: Account
    items: list
    """Those that its author has looked at. None is the step's only call, or stands for items that are not known."""
    contradicts: "Word | None" = None
    covered: tuple = ()


class Words:
    def __init__(self, world):
        self._world = world
        self._unanswered, self._new_keys = {}, []

    def expect(self, word):
        self._unanswered[word.entry["id"]] = word

    def on_commit(self, change):
        place = self._world.checker.places[change.after.id]
        for position, record in enumerate(change.records):
            word = self._unanswered.get(record.entry.by) if record.entry.kind is EntryKind.REQUEST else None
            if word is not None and word.account.place is place:
                id = self._unanswered.pop(record.entry.by).entry["id"]
                answer = change.after.answers[id if place.parent is None else f"/{id}"]
                if answer.result is Result.ACCEPTED:
                    self._make_true(word, change, answer.message, _in_flight(change, position))
                    self._stop_calls_of_the_disowned(place)

    def _stop_calls_of_the_disowned(self, place):
        for below in place.family():
            for account in below.accounts.values() if below.is_disowned else ():
                account.void = self._world.database.now(), ()

    def backed_up(self):
        self._new_keys.clear()

    def after_restore(self):
        """A restored record cannot know of a new key that came after its backup. The manual has people see to that."""
        for account, leg, direction, forward_key in self._new_keys:
            if account.place.root.was_restored:
                if direction is Direction.UNDO:
                    account.refund_no_more(forward_key)
                elif leg in account.live:
                    account.erase_by_hand(leg)
                account.has_lost_keys = True

    def _make_true(self, word, change, answer, in_flight):
        saga, entry, account = change.before, word.entry, word.account
        named, name = _named_items(answer), account.step.name
        word.covered = [index for index in word.items if index is None or index in named]
        if word.contradicts is not None and set(word.covered) & set(word.contradicts.covered):
            self._world.loop.fail(Violation("answer", f"{saga.identity.key}: opposite skips were both accepted"))
        self._world.faults.count(f"{_manner(entry)} accepted", saga.identity.key)
        account.place.spoken_of.add(name)
        account.void = self._world.database.now(), in_flight
        if not account.writes:
            return
        if entry["failure"].endswith(".restored"):
            self._erase(account, list(account.live), in_flight)
            account.in_doubt.clear()
            return
        direction = Direction.UNDO if ".undo." in entry["failure"] else Direction.DO
        for index in word.covered:
            if (call := saga.call(CallId(name, direction, index))) is None:
                continue
            account.stop_in_progress(idempotency_key(saga, call))
            leg = account.leg(index, call.rounds and call.rounds.number)
            account.in_doubt.pop((leg, direction.value), None)
            forward_key = undone_key(saga, call) or idempotency_key(saga, call)
            if entry.get("newKey"):
                self._new_keys.append((account, leg, direction, forward_key))
            if index is None and (account.step.for_each is not None or saga.steps[name].skipped):
                if call.stuck is not None and call != change.after.call(call.id):
                    self._about_unknown_calls(entry, change, account, direction, in_flight)
            elif direction is Direction.UNDO:
                account.refund_no_more(forward_key)
                if entry["action"] == "skip":
                    _undo_by_hand(account, leg, forward_key)
                elif account.is_keyless and leg in account.undone and call.lease is None:
                    # It has landed since they looked.
                    account.put_back(leg)
            else:
                self._about_a_forward_call(entry, account, call, leg, forward_key, in_flight)

    def _about_a_forward_call(self, entry, account, call, leg, key, in_flight):
        is_done, child = entry.get("as") == "done", account.place.children.get(leg)
        has_record = child is not None and call.child is not None
        if call.unseen:
            if has_record or (call.rounds is not None and call.rounds.ended):
                keeps_it = entry.get("as") != "not-done"
            else:
                # With --force a child's own calls are repeated, so what it did can stay.
                keeps_it = is_done if child is None else entry["action"] == "retry" and not undos_in(child)
            forget_rounds(account, leg.index, (leg.round or 0) + keeps_it)
            if keeps_it and not is_done:
                return
        if call.rounds is not None and call.rounds.cut:
            return
        if is_done:
            if not (has_record and child.record[1].phase == "Completed"):
                account.do_by_hand(leg, key)
                if call.terms is None and account.provider and account.provider.spec["idempotency"].get("format"):
                    # Its service was missing, so the key that they saw is not the one that a restored saga would send.
                    self._new_keys.append((account, leg, Direction.DO, key))
                if call.request is None:
                    account.record(Deed.WAIVED, leg)
            return
        self._erase(account, [leg], in_flight)
        if child is not None and child.record is not None and child.record[1].phase == "Completed":
            forget_family(child)
        if entry["action"] == "skip" and account.is_final and (account.place.forward_only or not account.step.pivot):
            assert leg.step != TAKES_BACK
            account.record(Deed.WAIVED, leg)

    def _about_unknown_calls(self, entry, change, account, direction, in_flight):
        """Those that lost commits may have made, or those of a list that could not be evaluated."""
        run = change.before.steps[account.step.name]
        known = range(run.do.items_made + run.do.unopened)
        unknown = [leg for leg in _traces(account) if leg.index not in known]
        if direction is Direction.UNDO:
            for leg in sorted(unknown, key=lambda leg: -(leg.round or 0)) if entry["action"] == "skip" else ():
                _undo_by_hand(account, leg, account.live.get(leg, [None])[0])
            return
        for leg in unknown:
            if leg in account.place.children:
                forget_family(account.place.children[leg])
            elif entry.get("as") == "done":
                account.record(Deed.WAIVED, leg)
            else:
                self._erase(account, [leg], in_flight)
        if run.items is None and not run.skipped and (change.before.failure is None or account.mark):
            account.record(Deed.PASSED_OVER, account.leg(None))

    def _erase(self, account, legs, in_flight):
        for leg in legs:
            if leg in account.live and not account.live[leg][1] & in_flight:
                account.erase_by_hand(leg)


def _traces(account):
    """The legs for which its service was called, or a child was started."""
    started = [leg for leg in account.place.children if (leg.step, leg.mark) == (account.step.name, account.mark)]
    return dict.fromkeys([*account.legs(), *started])


def forget_rounds(account, index, first):
    """A person undoes by hand what the record lacks."""
    for leg in _traces(account):
        if leg.index == index and (leg.round or 0) >= first:
            account.forget(leg)
            if leg in account.place.children:
                forget_family(account.place.children[leg])


def undos_in(place):
    """Whether an undo has reached any service of the child or its family, or it has said that it is undone."""
    accounts = [account for below in place.family() for account in below.accounts.values()]
    return any(account.undos_seen() or account.mark == "Compensated" for account in accounts)


def _undo_by_hand(account, leg, forward_key):
    if leg in account.place.children:
        forget_family(account.place.children[leg])
    account.undo_by_hand(leg, forward_key)


def _in_flight(change, position):
    """The leases that were held when the record at that position was made, or are taken later in the commit."""
    ended_later = {record.entry.call for record in change.records[position:] if record.entry.outcome}
    calls = [*change.after.calls(), *(call for call in change.before.calls() if call.id in ended_later)]
    return {call.lease.token for call in calls if call.lease}


def _named_items(answer):
    spans = [span.split("-") for span in found[1].split(", ")] if (found := _ITEMS.search(answer)) else []
    return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}


def _manner(entry):
    if entry["action"] == "retry":
        return "new key" if entry.get("newKey") else "forced retry"
    return "skip by path" if "/" in entry["step"] else "skip of an item" if "[" in entry["step"] else "skip"
