"""Users' services, and the gateways and networks before them. They see requests, and never a saga's state."""

import gzip
import json
import re

from sagaop.core import limits
from sagaop.core.values import to_json
from tests.sim.accounts import Account, Key
from tests.sim.faults import LATEST_MESSAGE_MS
from tests.sim.generate import DECLINED
from tests.sim.lookups import answer_lookup
from tests.sim.places import Leg
from tests.sim.providers import ACCEPTED_IS_LOOKED_UP, DUPLICATE, FAILED, IN_PROGRESS, SLOW_DOWN
from tests.sim.wire import DISCONNECTED, NO_CONNECTION, Reply

_MOODS = {
    "service refused": 6,
    "service failed": 3,
    "service failed after applying": 2,
    "service replays an error": 1,
    "service replays an error after applying": 2,
    "service commits late": 3,
    "service's reply lost": 3,
    "service hung after applying": 2,
    "call delayed in the network": 3,
    "service slow": 2,
    "service unreachable": 3,
    "service throttled": 1,
    "credentials refused": 2,
    "repeat turned away by a gateway": 2,
    "service throttled in a 200": 2,
    "service gave its last word": 2,
}
_NEEDS_A_RULE = {"service throttled in a 200": SLOW_DOWN, "service gave its last word": FAILED}
_TURNED_AWAY = {
    "service unreachable": NO_CONNECTION,
    "service throttled": Reply(429, headers={"Retry-After": "0.4"}),
    "credentials refused": Reply(401),
}
_COME_BACK = [{"Retry-After": "0.2"}, {"Retry-After": "0"}, {"transient-error": "true"}]
# The coordinator's clock is an estimate, and may be this far ahead.
_CLOCK_ERROR_MS = 10
_SIGNAL_ID = re.compile(r"signal-\d+")


class Services:
    def __init__(self, database, subjects, ledger):
        self._loop, self._faults, self._now = database.loop, database.faults, database.now
        self._subjects, self._ledger = subjects, ledger
        self.busy_until = 0
        self._spells, self._attempted = {}, set()
        self._trouble = self._faults.random.choice([0.05, 0.15, 0.3, 0.5])
        # Each run has plenty of a few moods, since some faults show only when the same one strikes again and again.
        self._weights = [weight * self._faults.random.choice([1, 1, 1, 1, 10]) for weight in _MOODS.values()]

    def account(self, place, step, mark=None):
        subject = self._subjects[place.root.rules.definition.identity]
        return Account.of(place, step, mark, subject, self._faults, self._ledger)

    def connect(self, connection):
        place = self._ledger.places[connection.headers["Saga-Id"]]
        if connection.headers["Saga-Step"].startswith("on-stuck"):
            self._alert(place, connection)
            return
        call = _Call(self, place, connection)
        if call.account.provider is not None:
            self._ledger.called_provider(call.account.provider, place, connection, self._loop.now)
        if call.is_lookup:
            self._later(self._faults.between(1, 30), self._look_up, call)
            return
        self._ledger.called(place, call.leg.step, call.action, connection, self._loop.now)
        if call.leg.mark is not None:
            # Judged as it is sent: one that is caught may arrive when the saga has since been reversed.
            self._ledger.announced(place, call.leg.mark)
        call.is_repeat = call.key in self._attempted
        self._attempted.add(call.key)
        mood = self._mood(call)
        if mood in _TURNED_AWAY:
            self._loop.after(2, connection.answer, _TURNED_AWAY[mood])
        else:
            longest_ms = LATEST_MESSAGE_MS if mood == "call delayed in the network" else 30
            self._later(self._faults.between(1, longest_ms), self._arrive, call, mood)

    def _look_up(self, call):
        call.arrived_at = self._now()
        reply = answer_lookup(call, self._faults)
        self._faults.note(call.account.place.key, "service:", call, "lookup gets", reply)
        if reply is not None:
            delay_ms = self._faults.between(1, 1_500 if self._faults.hit("lookup slow", 0.1, call) else 60)
            self._loop.after(delay_ms, call.connection.answer, reply)

    def _alert(self, place, connection):
        self._ledger.alerted(place, connection.headers["Idempotency-Key"], json.loads(connection.body))
        fails = self._faults.hit("alert failed", 0.2, place.key)
        reply = self._faults.random.choice([Reply(500), Reply(400), Reply(401), DISCONNECTED]) if fails else Reply(200)
        self._loop.after(self._faults.between(1, 60), connection.answer, reply)

    def _later(self, delay_ms, *callback):
        self.busy_until = max(self.busy_until, self._loop.now + delay_ms)
        self._loop.after(delay_ms, *callback)

    def _mood(self, call):
        """How the service treats this attempt. Trouble comes in spells, so that attempts can run out."""
        faults, place = self._faults, (call.account, call.action)
        if not faults.raging:
            return None
        if place not in self._spells:
            self._spells[place] = None
            until = self._loop.now + faults.between(0, faults.random.choice([200, 2_000, 6_000]))
            if faults.chance(0.5 if call.account.provider else self._trouble):
                moods = faults.random.choices(list(_MOODS), self._weights, k=2)
                # A gateway matters most once it has outlasted `settleAfter`.
                self._spells[place] = moods, until + 2_500 * (moods[0] == "repeat turned away by a gateway")
            elif call.account.step.pivot and faults.chance(0.3):
                # A pivot that is stuck and surely has no effect can still go either way, and chance seldom gives one.
                self._spells[place] = ["credentials refused"] * 2, until + 3_000
        if (spell := self._spells[place]) is None or (call.is_repeat and self._loop.now > spell[1]):
            return None
        mood = spell[0][faults.chance(0.25)]
        if mood in _NEEDS_A_RULE and not call.account.has_rule(_NEEDS_A_RULE[mood]):
            mood = "service throttled" if call.account.provider else "service failed"
        faults.count(mood, call)
        return mood

    def _arrive(self, call, mood):
        faults, account = self._faults, call.account
        call.arrived_at = self._now()
        if not (never_arrives := self._never_arrives(call)):
            self._take_note(call)
        if never_arrives:
            reply = DISCONNECTED
        elif mood == "service throttled in a 200":
            reply = Reply.of(200, {"code": SLOW_DOWN})
        elif mood == "service failed":
            reply = Reply(account.status(call.action, faults.random.choice([500, 503, 409, 302])))
        elif mood == "repeat turned away by a gateway" and call.is_repeat and account.http(call.action):
            reply = self._from_a_gateway(call)
        elif account.writes:
            reply = self._write(call, mood)
        else:
            reply = self._refusal(call) if mood == "service refused" else self._success(call)
        faults.note(account.place.key, "service:", call, call.key[:6], "gets", reply)
        if mood == "service failed after applying":
            reply = Reply(500)
        elif mood == "service's reply lost" or (mood == "repeat turned away by a gateway" and not call.is_repeat):
            reply = DISCONNECTED
        if account.is_keyless and not never_arrives and (call.is_refused or mood == "service throttled in a 200"):
            account.in_doubt.pop((call.leg, call.action), None)
        if reply is not None and mood != "service hung after applying":
            self._loop.after(faults.between(1, 2_500 if mood == "service slow" else 60), call.connection.answer, reply)

    def _take_note(self, call):
        """Of what a request tells, whatever becomes of it."""
        place, body = call.account.place, call.connection.body
        if call.account.is_keyless and call.account.writes:
            if (call.leg, call.action) in call.account.in_doubt:
                self._ledger.repeated(place, call.leg, call.action)
            call.account.in_doubt[call.leg, call.action] = call.settled_by
        if body.startswith('{"heard"'):
            self._ledger.heard(place, call.leg, _SIGNAL_ID.findall(body))

    def _never_arrives(self, call):
        """Nothing can make these safe, so the manual lists them as limits."""
        account, asked_at, now = call.account, call.connection.asked_at, self._now()
        if asked_at <= account.void[0] and call.connection.token not in account.void[1]:
            return True
        if account.settles_within(call.action)[1] and now > call.settled_by:
            return True
        known = None if account.is_keyless else account.keys.get(call.key)
        is_late = now - asked_at > min(account.timeout_ms(call.action), account.keeps_keys_ms / 10) - _CLOCK_ERROR_MS
        return is_late and known is not None and asked_at < known.kept_until <= now

    def _from_a_gateway(self, call):
        account, random = call.account, self._faults.random
        call.is_refused = True
        replies = [
            Reply(account.status(call.action, random.choice([404, 405]), 404, 405, 502), b"<h1>No route</h1>"),
            Reply(random.choice([400, 422]), b'{"error": "busy"}', random.choice(_COME_BACK)),
        ]
        if not account.resolves:
            replies.append(Reply(account.status(call.action, 400, 422)))
        return random.choice(replies)

    def _write(self, call, mood):
        account, faults, now = call.account, self._faults, self._now()
        if self._is_barred(call):
            return Reply(410)
        known = None if account.is_keyless else account.keys.get(call.key)
        if known is not None and known.reply is not None and known.kept_until <= now:
            faults.count("forgotten key came again", call)
        elif known is not None:
            return self._replay(call, known)
        known = account.keys[call.key] = Key(call.leg, call.action, now + account.keeps_keys_ms, call.request)
        if mood == "service refused":
            known.reply = self._refusal(call)
            if not account.resolves and faults.chance(0.7):
                del account.keys[call.key]
        elif mood == "service replays an error":
            known.reply = Reply(500)
        elif mood == "service commits late":
            delay_ms = min(max(call.settled_by - now, 0), LATEST_MESSAGE_MS)
            self._later(faults.between(delay_ms // 2, delay_ms), self._commit, call, known)
            if ACCEPTED_IS_LOOKED_UP in (account.http(call.action) or {}).get("replyRules", ()):
                return Reply(202)
            return DISCONNECTED if faults.chance(0.5) else None
        elif mood == "service gave its last word":
            if faults.chance(0.5):
                self._commit(call, known)
            known.reply = Reply.of(402, {"code": FAILED})
        else:
            self._commit(call, known)
            if mood == "service replays an error after applying":
                known.reply = Reply(500)
        return known.reply

    def _is_barred(self, call):
        return call.action == "do" and call.account.bars(call.leg, call.key)

    def _replay(self, call, known):
        account = call.account
        if known.request not in (None, call.request):
            return Reply.of(account.status(call.action, 422), {"error": "another body"})
        if known.reply is None:
            self._faults.count("repeat refused as in progress", call)
            return Reply.of(account.status(call.action, 422), {"error": "in progress", "code": IN_PROGRESS})
        if call.action == "do" and call.leg in account.live:
            account.live[call.leg][1].add(call.connection.token)
            if account.has_rule(DUPLICATE) and known.reply.status == 200:
                self._faults.count("repeat answered as a duplicate", call)
                return Reply.of(409, account.output(call.leg) | {"code": DUPLICATE})
        return known.reply

    def _commit(self, call, known):
        account, connection = call.account, call.connection
        if account.keys.get(call.key) is not known:
            return
        if call.action == "undo":
            known.reply = account.undo(call.leg, connection.headers["Saga-Undoes"], connection.body)
        elif self._is_barred(call):
            known.reply = Reply(410)
        else:
            known.reply = self._success(call)
            account.apply(call.leg, call.key)
            account.live[call.leg][1].add(connection.token)

    def _refusal(self, call):
        call.is_refused = True
        if not call.account.declines(call.action):
            return Reply(call.account.status(call.action, 400, 422))
        if call.action == "undo":
            self._faults.count("refusal with a status in doneOn", call)
            return Reply.of(400, {"error": "amount_too_large"})
        return self._oddly(call, to_json({DECLINED: True}))

    def _success(self, call):
        return self._oddly(call, to_json(call.account.output(call.leg)))

    def _oddly(self, call, body):
        faults = self._faults
        if call.account.subject.odd_replies:
            if faults.hit("huge reply", 0.006, call):
                return Reply(200, body[:-1] + b', "padding": "' + b"x" * limits.REPLY_BYTES + b'"}')
            if faults.hit("odd reply", 0.015, call):
                return faults.random.choice(_odd_forms(body))
        return Reply(200, body)


class _Call:
    """A request, as its service reads it."""

    def __init__(self, services, place, connection):
        self.connection, headers = connection, connection.headers
        self.leg = Leg.read(headers["Saga-Step"])
        if self.leg.step in place.rules.closing:
            self.leg = self.leg._replace(mark=json.loads(connection.body)["phase"])
        self.account = services.account(place, self.leg.step, self.leg.mark)
        self.is_lookup = headers["Saga-Action"] == "lookup"
        self.action = json.loads(connection.body)["about"] if self.is_lookup else headers["Saga-Action"]
        self.key = None if self.is_lookup else headers[self.account.key_header(self.action)]
        self.request = connection.url, connection.body, headers.get("X-Fixed")
        self.is_repeat = self.is_refused = False
        self.arrived_at = None

    @property
    def settled_by(self):
        """`settleAfter` from the earliest that the attempt can be taken to have ended."""
        ended_at = min(self.arrived_at, self.connection.asked_at + self.account.timeout_ms(self.action))
        return ended_at + self.account.settles_within(self.action)[0] - _CLOCK_ERROR_MS

    def __str__(self):
        return f"{self.account.place.key} {self.leg} {self.action}"


def _odd_forms(body):
    return [
        Reply(200, body[:-1] + b', "rate": NaN, "name": "\\ud800 \xff"}'),
        Reply(200, body.decode().encode("utf-16"), charset="utf-16"),
        Reply(200, gzip.compress(body, mtime=0), {"Content-Encoding": "gzip"}),
        Reply(200, body[:-1]),
        Reply(200, b"48213e6"),
        Reply(200, b"[" * 200 + b"]" * 200),
        Reply(204),
    ]
