"""The reply to a report carries the same saga's next call, for a worker that asks and may have it."""

import asyncio
from functools import partial

import pytest
import redis.asyncio as redis

from sagaop.core.requests import EXACT_REPLIES
from sagaop.dev.ports import reserve_port
from sagaop.rpc import worker_pb2 as pb
from sagaop.rpc.transport import bearer, open_channel, start_server
from sagaop.rpc.worker_pb2_grpc import CoordinatorServicer, CoordinatorStub, add_CoordinatorServicer_to_server
from sagaop.runtime.settings import Address
from sagaop.sdk import Context, Worker
from sagaop.streams.notices import stream_key
from tests.support.sagas import STEPS, define, start, step
from tests.support.waiting import eventually

TOKEN = bearer("mail-token")


@pytest.fixture
async def stub(install):
    async with open_channel(install.operator.setting("GRPC_LISTEN")) as channel:
        yield CoordinatorStub(channel)


def task(name, queue="mail"):
    return {"name": name, "readOnly": True, "do": {"task": {"queue": queue, "name": "work"}}}


async def poll(stub, queue, token=TOKEN):
    (leased,) = (await stub.Poll(pb.PollRequest(queue=queue), metadata=token)).tasks
    return leased


async def report(stub, done, queue, **asking):
    results = [pb.Result(lease=done.lease, outcome=pb.OUTCOME_DONE)]
    next_calls = pb.NextCalls(leases=[done.lease], queue=queue, **asking) if queue else None
    return list((await stub.Report(pb.ReportRequest(results=results, next=next_calls), metadata=TOKEN)).tasks)


async def stream_total(install, queue, field):
    async with redis.Redis.from_url(install.redis.url, protocol=2) as client:
        keys = [key for shard in range(4) if await client.exists(key := stream_key(queue, shard))]
        return sum([(await client.xinfo_stream(key))[field] for key in keys])


async def test_next_call_comes_only_when_asked_for_and_never_passes_one_that_waits(install, stub):
    queue = f"{install.namespace}/mail"
    await define(install, "chain", *map(task, "abcd"))
    await define(install, "other", task("only"))
    saga = await start(install, "chain")

    assert await report(stub, await poll(stub, queue), None) == []
    second = await poll(stub, queue)
    (third,) = await report(stub, second, queue)
    other = await start(install, "other")
    await eventually(lambda: stream_total(install, queue, "length"), "the other saga's notice")

    assert await report(stub, second, queue, repeated=True) == [third]
    assert await report(stub, third, queue) == []
    rest = [await poll(stub, queue), await poll(stub, queue)]
    assert [second.step, third.step, *sorted(each.step for each in rest)] == ["b", "c", "d", "only"]
    for each in rest:
        await report(stub, each, None)
    await install.wait_for_phase(saga, "Completed")
    await install.wait_for_phase(other, "Completed")


async def test_queue_token_is_carried_nothing_of_another_queue(install, stub):
    mail, billing = f"{install.namespace}/mail", f"{install.namespace}/billing"
    call = step(install.services, "call")
    await define(install, "mixed", task("a"), task("b", "billing"), task("c"), call, task("d"), call | {"name": "e"})
    saga = await start(install, "mixed")

    assert await report(stub, await poll(stub, mail), billing) == []
    assert await report(stub, await poll(stub, billing, bearer("bill==")), None) == []
    assert await report(stub, await poll(stub, mail), "builtin") == []
    assert await report(stub, await poll(stub, mail), mail) == []

    await install.wait_for_phase(saga, "Completed")
    assert install.services.forward_calls("mixed") == ["call", "call"]


async def test_only_the_first_call_of_a_chain_goes_through_redis(install, serving, order_id):
    queue, ran = f"{install.namespace}/chained", []
    worker = Worker(queue, coordinator=install.operator.setting("GRPC_LISTEN"), token=install.settings["WORKER_TOKEN"])

    @worker.step
    async def work(context: Context) -> None:
        ran.append(context.step)

    serving(worker)
    before = await stream_total(install, "builtin", "entries-added")
    await define(install, "chained", *(task(name, "chained") for name in "abc"))
    await install.wait_for_phase(await start(install, "chained"), "Completed")
    await install.run_order(order_id)

    assert (ran, install.services.forward_calls(order_id)) == (["a", "b", "c"], STEPS)
    assert await stream_total(install, queue, "entries-added") == 1
    assert await stream_total(install, "builtin", "entries-added") - before == 1


async def test_setting_sends_every_call_through_redis_and_a_call_waits_for_a_worker_that_understands_it(new_cluster):
    cluster = await new_cluster(workers=0, CARRY_NEXT_CALL="false")
    secret = {"name": "tenant", "labels": {"sagaop.dev/usable": "true"}}
    await cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": secret, "stringData": {"id": "tenant-1"}})
    unmasked = {"headers": {"Tenant": {"secretKeyRef": {"name": "tenant", "key": "id"}, "mask": False}}}
    await define(cluster, "exact", step(cluster.services, "a", do=unmasked), step(cluster.services, "b"))
    saga = await start(cluster, "exact")
    ((notice,),) = await eventually(lambda: cluster.sql("SELECT id FROM outbox"), "the call to be queued")

    async with open_channel(cluster.operator.setting("GRPC_LISTEN")) as channel:
        released = pb.LeaseRequest(notices=[notice])
        reply = await CoordinatorStub(channel).Lease(released, metadata=bearer(cluster.settings["WORKER_TOKEN"]))
    assert not reply.tasks
    await cluster.wait_until(saga, lambda it: EXACT_REPLIES in (it.step("a") or {}).get("message", ""), "the reason")
    await cluster.add_worker()

    saga = await cluster.wait_for_phase(saga, "Completed")
    assert (saga.step("a")["attempts"], cluster.services.effects_in_force("exact")) == (1, ["a", "b"])
    assert await stream_total(cluster, "builtin", "entries-added") == 2


async def test_repeated_report_cannot_hand_back_the_call_that_the_first_reply_carried(install, stub):
    queue, token = f"{install.namespace}/mail", bearer(install.settings["WORKER_TOKEN"])
    metadata = {"name": "brief", "labels": {"sagaop.dev/usable": "true"}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"id": "tenant-1"}}
    await install.apply(secret)
    headers = {"Tenant": {"secretKeyRef": {"name": "brief", "key": "id"}}}
    await define(install, "twice", task("a"), step(install.services, "b", do={"headers": headers}))
    saga = await start(install, "twice")
    done = await poll(stub, queue)
    request = pb.ReportRequest(
        results=[pb.Result(lease=done.lease, outcome=pb.OUTCOME_DONE)],
        next=pb.NextCalls(leases=[done.lease], queue="builtin"),
        understands=[EXACT_REPLIES],
    )
    (carried,) = (await stub.Report(request, metadata=token)).tasks

    await install.apply(secret | {"metadata": metadata | {"labels": {"sagaop.dev/usable": "false"}}})
    assert not (await stub.Report(request, metadata=token)).tasks

    result = pb.Result(lease=carried.lease, outcome=pb.OUTCOME_DONE)
    assert not (await stub.Report(pb.ReportRequest(results=[result]), metadata=token)).stale
    await install.wait_for_phase(saga, "Completed")


class InMidUpgrade(CoordinatorServicer):
    """A relay to the operator. It delivers the first report twice, and passes on the second reply as an unsure one."""

    def __init__(self, stub):
        self.stub, self.unsure_reply, self.reported_again = stub, None, asyncio.Event()

    async def Poll(self, request, context):
        return await self.stub.Poll(request, metadata=TOKEN)

    async def Renew(self, request, context):
        return await self.stub.Renew(request, metadata=TOKEN)

    async def Report(self, request, context):
        reply = await self.stub.Report(request, metadata=TOKEN)
        if self.unsure_reply is None:
            reply = self.unsure_reply = await self.stub.Report(request, metadata=TOKEN)
            reply.certain = False
        else:
            self.reported_again.set()
        return reply


async def test_worker_that_must_report_again_runs_the_carried_call_once(install, stub, serving):
    relay, address, ran = InMidUpgrade(stub), Address("127.0.0.1", reserve_port()), []
    server = await start_server(address, "GRPC_LISTEN", partial(add_CoordinatorServicer_to_server, relay))
    worker = Worker(f"{install.namespace}/mail", coordinator=str(address), token="mail-token")

    @worker.step
    async def work(context: Context) -> None:
        ran.append(context.step)
        if context.step == "b":
            await relay.reported_again.wait()

    await define(install, "unsure", *map(task, "abc"))
    stop, served = serving(worker)
    try:
        await install.wait_for_phase(await start(install, "unsure"), "Completed")
        stop.set()
        await served
    finally:
        await server.stop(None)
    assert (len(relay.unsure_reply.stale), [each.step for each in relay.unsure_reply.tasks]) == (1, ["b"])
    assert ran == ["a", "b", "c"]
