"""Makes a worker's task from a lease: the stored request, plus what is looked up anew for each attempt."""

from collections.abc import Mapping, Sequence
from typing import cast

from sagaop.coordinator.directory import Directory
from sagaop.coordinator.leases import Grant, Leases, ReportFor
from sagaop.coordinator.service_calls import at_service, client_pem, read_auth, with_defaults
from sagaop.core.actions.invoke import Invoke, invoke_of
from sagaop.core.calls import Call
from sagaop.core.events import Report
from sagaop.core.keys import idempotency_key, undone_key
from sagaop.core.outcomes import Outcome
from sagaop.core.plan import ExpressionError
from sagaop.core.requests import ERROR_REPLIES, SERVICES, HttpRequest, split_service_url
from sagaop.core.terms import BUILT_IN_SERVICES
from sagaop.core.values import to_json
from sagaop.definitions.services import ServiceDefinition
from sagaop.kube.client import Kube
from sagaop.kube.secrets import SecretReader, UnusableSecret
from sagaop.rpc import worker_pb2 as pb
from sagaop.runtime.errors import Unavailable

# Tasks that do not fit are handed back, and come with a later lease. Our own worker takes far larger messages than a
# stock gRPC client, whose limit is 4 MiB.
_BUILT_IN_BYTES = 32 * 1024 * 1024
STOCK_CLIENT_BYTES = 4 * 1024 * 1024 - 128 * 1024
_LONGEST_SECRET_WAIT_S = 5.0


class _Blocked(Exception):
    pass


class _Changed(Exception):
    pass


class TaskMaker:
    def __init__(
        self, leases: Leases, kube: Kube, service_urls: Mapping[str, str | None], directory: Directory | None = None
    ) -> None:
        self._directory = directory or Directory()
        self._leases = leases
        self._kube = kube
        self._service_urls = {name: url and url.rstrip("/") for name, url in service_urls.items()}
        self._trusted = tuple(f"{url}/" for url in self._service_urls.values() if url)

    async def lease(
        self, notice_ids: Sequence[str], queue: str, worker: str, understands: frozenset[str] = frozenset()
    ) -> list[pb.Task]:
        return await self.tasks_for(await self._leases.take(notice_ids, queue, worker, understands))

    async def tasks_for(self, grants: Sequence[Grant]) -> list[pb.Task]:
        """A grant that cannot be made into a task is handed back."""
        secrets = SecretReader(self._kube, min(self._leases.duration_ms / 3000, _LONGEST_SECRET_WAIT_S))
        tasks, unsent, size = list[pb.Task](), list[tuple[str, ReportFor]](), 0
        for grant in grants:
            try:
                task = await self._task(grant, secrets)
                room = _BUILT_IN_BYTES if task.HasField("built_in") else STOCK_CLIENT_BYTES
                if tasks and size + task.ByteSize() > room:
                    unsent.append(_not_sent(grant, Outcome.RELEASED, "it did not fit in the worker's batch"))
                else:
                    tasks.append(task)
                    size += task.ByteSize()
            except (UnusableSecret, _Blocked) as error:
                unsent.append(_not_sent(grant, Outcome.BLOCKED, str(error)))
            except _Changed:
                unsent.append(_not_sent(grant, Outcome.RELEASED, "its SagaService has just changed"))
            except Unavailable:
                unsent.append(_not_sent(grant, Outcome.RELEASED, "its request or its Secret cannot be read just now"))
            except (LookupError, ExpressionError) as error:
                unsent.append(_not_sent(grant, Outcome.BLOCKED, f"its request cannot be made: {error}"))
        if unsent:
            await self._leases.report(unsent)
        return tasks

    async def _task(self, grant: Grant, secrets: SecretReader) -> pb.Task:
        saga, call = grant.saga, grant.call
        task = pb.Task(
            lease=grant.lease,
            lease_duration_ms=self._leases.duration_ms,
            timeout_ms=grant.step.timeout_of(call.id.direction),
            idempotency_key=idempotency_key(saga, call),
            undoes=undone_key(saga, call) or "",
            attempt=call.attempts + 1,
            traceparent=saga.trace.traceparent,
            saga_id=saga.id,
            namespace=saga.identity.namespace,
            definition=saga.definition,
            key=saga.identity.key,
            object_name=saga.name or "",
            step=call.label,
        )
        request = await self._leases.request_of(grant)
        if request["kind"] == "task":
            task.name, task.input_json = request["name"], to_json(request["input"]).decode()
            return task
        action = invoke_of(grant.plan, call)
        if request["kind"] == "http":
            request = await self._fill_in(cast(HttpRequest, request), task, call, action, secrets)
        task.built_in.notice, task.built_in.request_json = grant.notice_id, to_json(request)
        task.built_in.host = call.host
        if ERROR_REPLIES in action.needs:
            task.built_in.wants_error_reply = True
        return task

    async def _fill_in(
        self, stored: HttpRequest, task: pb.Task, call: Call, action: Invoke, secrets: SecretReader
    ) -> HttpRequest:
        request, built_in, (name, rest) = stored.copy(), task.built_in, split_service_url(stored["url"])
        service = None if name is None else self._service(task.namespace, name, call, action)
        if name is not None:
            if not (base := service.spec.url if service else self._service_urls.get(name)):
                raise _Blocked(
                    f"there is no SagaService {name}, and SAGAOP_{name.upper()}_URL is not set on the operator"
                )
            try:
                request["url"] = at_service(request, base, rest if service or rest.startswith("/") else f"/{rest}")
            except ValueError as error:
                raise _Blocked(str(error)) from None
        built_in.trusted = service is None and request["url"].startswith(self._trusted)
        if service is not None:
            request = with_defaults(request, service)
            built_in.client_pem = await client_pem(service, task.namespace, secrets)
            has_own = any(
                each.lower() == "authorization" for each in (*stored["headers"], *stored.get("secretHeaders", ()))
            )
            if (auth := service.spec.auth) is not None and (auth.hmac is not None or not has_own):
                built_in.auth_json = to_json(await read_auth(auth, task.namespace, secrets))
        if call.terms is not None:
            request.setdefault("idempotencyHeader", call.terms.header)
        if service is not None or SERVICES in action.needs:
            _ask_for_the_reply(built_in, call, action, service)
        for header, reference in request.get("secretHeaders", {}).items():
            value = await secrets.header_value(task.namespace, reference)
            request["headers"] = request["headers"] | {header: reference.get("prefix", "") + value}
            built_in.secret_headers.append(header)
        if "caRef" in request:
            built_in.ca_pem = await secrets.value(task.namespace, request["caRef"])
        return request

    def _service(self, namespace: str, name: str, call: Call, action: Invoke) -> ServiceDefinition | None:
        """None for one that is a setting. Raises _Changed unless it is still as the lease found it."""
        is_its_own, service = name == action.service, self._directory.definition((namespace, name))
        if is_its_own and call.terms is None:
            return None
        if service is None and (is_its_own or name not in BUILT_IN_SERVICES):
            raise _Changed
        if service and is_its_own and call.terms is not None and call.terms.host != service.service.terms.host:
            raise _Changed
        return service


def _ask_for_the_reply(built_in: pb.BuiltIn, call: Call, action: Invoke, service: ServiceDefinition | None) -> None:
    built_in.is_lookup = call.looking
    built_in.wants_any_reply = bool(action.rules) or (call.lease is not None and call.lease.ruled)
    own = action.lookup.headers if call.looking and action.lookup else action.judged_headers
    built_in.wanted_headers.extend(
        sorted(own.union(action.kept_headers or (), service.headers_read if service else ()))
    )


def _not_sent(grant: Grant, outcome: Outcome, message: str) -> tuple[str, ReportFor]:
    return grant.lease, lambda call, token: Report(call, token, outcome, message=message, withheld=True)
