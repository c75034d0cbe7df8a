"""Saga ids and idempotency keys."""

import hashlib
import re
import uuid

import msgspec

from sagaop.core.calls import Call, Direction
from sagaop.core.durations import Instant
from sagaop.core.state import Saga
from sagaop.core.terms import Terms

_UUID_V7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


def new_saga_id(now: Instant, noise: str) -> str:
    """A UUIDv7, from 18 random hex digits. Tables are partitioned on the time that it starts with."""
    time = f"{now:012x}"
    return f"{time[:8]}-{time[8:]}-7{noise[:3]}-8{noise[3:6]}-{noise[6:18]}"


def is_saga_id(text: str) -> bool:
    return _UUID_V7.fullmatch(text) is not None


def time_of_id(saga_id: str) -> Instant:
    return int(saga_id[:8] + saga_id[9:13], 16)


def child_id(root_id: str, path: str) -> str:
    """It has its root's time, so a family is stored in one month."""
    return new_saga_id(time_of_id(root_id), hashlib.sha256(f"{root_id}/{path}".encode()).hexdigest())


def idempotency_key(saga: Saga, call: Call) -> str:
    return _in_format(_key(saga, call, call.id.direction, call.generation), call.terms)


def undone_key(saga: Saga, call: Call) -> str | None:
    """What an undo sends as `Saga-Undoes`: the newest key of its own forward call."""
    if call.id.direction is Direction.DO:
        return None
    undone = saga.undone_by(call)
    return _in_format(_key(saga, call, Direction.DO, undone.generation), undone.terms)


def _in_format(key: str, terms: Terms | None) -> str:
    """Some providers take only a UUID of version 4."""
    return str(uuid.UUID(key[:32], version=4)) if terms is not None and terms.uuid else key


def _key(saga: Saga, call: Call, direction: Direction, generation: int) -> str:
    """Services store these for ever, so the formula can never change."""
    identity, more = saga.identity, dict[str, object]()
    if saga.lineage is not None:
        identity, more["child"] = saga.lineage.root, saga.lineage.path
    if call.rounds is not None:
        more["round"] = call.rounds.number
    if generation:
        more["generation"] = generation
    # Lost commits may have undone the call under its old key, and a service would only replay that answer.
    if direction is Direction.UNDO and (undone := saga.undone_by(call).generation):
        more["undoesGeneration"] = undone
    if (outcome := saga.steps[call.id.step].outcome) is not None:
        more["outcome"] = outcome
    parts = [saga.install_id, identity.namespace, identity.definition, identity.key, call.id.label, direction]
    return hashlib.sha256(msgspec.json.encode([*parts, more] if more else parts)).hexdigest()
