"""All that Temporal is asked to do: one workflow for each session that has jobs to run.

It is told only the name of the session's mailbox. Prompts, answers and keys never reach it.
"""

import asyncio
import contextlib
import functools
import hashlib
import logging
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta
from typing import Self

from temporalio import activity, runtime, worker, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ...core.failures import SetupError
from ...core.text import one_line

Activity = Callable[[str], Awaitable[float | None]]
"""Runs a mailbox's next job, and says how soon to look for another."""

_TURNS = 10
"""Before a workflow starts afresh, which keeps its history short."""
_LONGEST_JOB = timedelta(days=3650)
_RPC_TIME = timedelta(seconds=5)
_STOP_SECONDS = 3

_log = logging.getLogger("norma")


class TemporalError(SetupError):
    """Temporal cannot be reached, or has refused a request."""


@workflow.defn(name="norma.session", sandboxed=False)
class _Mailbox:
    def __init__(self) -> None:
        self._stirred = False

    @workflow.signal
    def stir(self) -> None:
        self._stirred = True

    @workflow.run
    async def run(self, mailbox: str, lease: float) -> None:
        for _ in range(_TURNS):
            self._stirred = False
            wait: float | None = await workflow.execute_activity(
                "norma.work",
                mailbox,
                start_to_close_timeout=_LONGEST_JOB,
                heartbeat_timeout=timedelta(seconds=lease),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=lease)),
            )
            if wait is None and not self._stirred:
                return
            if wait:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._stirred, timeout=wait)
        workflow.continue_as_new(args=[mailbox, lease])


@functools.cache
def _runtime() -> runtime.Runtime:
    """Its core would print a warning for each poll and heartbeat of an outage."""
    errors = runtime.LoggingConfig(
        filter=runtime.TelemetryFilter(core_level="ERROR", other_level="ERROR"),
        forwarding=runtime.LogForwardingConfig(logger=_log.getChild("temporal")),
    )
    return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=errors))


class Temporal:
    """A connection to Temporal, for one task queue. Get one with `connect`."""

    def __init__(self, client: Client, task_queue: str, lease: float) -> None:
        self._client = client
        self._task_queue = task_queue
        self._lease = lease

    def __str__(self) -> str:
        address = self._client.service_client.config.target_host
        return f"Temporal at {address}, namespace {self._client.namespace}"

    @classmethod
    async def connect(cls, address: str | None, task_queue: str = "", lease: float = 15) -> Self:
        """Connect, and `check`. Temporal's variables and profiles give the namespace, TLS and key.

        Args:
            address: The server's, if not the one in those settings.
            task_queue: The one to work and to signal.
            lease: Seconds of silence after which Temporal offers an activity to another worker.

        Raises:
            TemporalError: No server is named, it cannot be reached, or it lacks the namespace.
        """
        try:
            settings = ClientConfig.load_client_connect_config()
            address = address or settings.get("target_host", "")
            settings["target_host"] = address
            client = await Client.connect(**settings, runtime=_runtime()) if address else None
        except (RuntimeError, ValueError) as error:
            why = one_line(str(error))
            raise TemporalError(f"cannot reach Temporal at {address}: {why}") from None
        if client is None:
            raise TemporalError(
                "no Temporal server is named: set TEMPORAL_ADDRESS, as `norma cluster up` shows"
            )
        temporal = cls(client, task_queue, lease)
        await temporal.check()
        return temporal

    async def check(self) -> None:
        """Raise `TemporalError` unless the server answers, and has the namespace."""
        request = DescribeNamespaceRequest(namespace=self._client.namespace)
        try:
            await self._client.workflow_service.describe_namespace(request, timeout=_RPC_TIME)
        except RPCError as error:
            why = one_line(error.message)
            if error.status == RPCStatusCode.NOT_FOUND:
                why = "there is no such namespace: check TEMPORAL_NAMESPACE"
            raise TemporalError(f"cannot use {self}: {why}") from None

    async def stir(self, mailbox: str) -> None:
        """Have the session's workflow, started if need be, look for a job to run."""
        try:
            await self._client.start_workflow(
                _Mailbox.run,
                args=[mailbox, self._lease],
                # A server may take ids of only 255 bytes.
                id=f"{self._task_queue}/{hashlib.sha256(mailbox.encode()).hexdigest()}",
                task_queue=self._task_queue,
                task_timeout=timedelta(seconds=min(self._lease, 10)),
                start_signal="stir",
                rpc_timeout=_RPC_TIME,
            )
        except RPCError as error:
            _log.debug("Temporal was not told of %s: %s", mailbox, error)
            raise TemporalError(error.message) from None

    async def poll(self, work: Activity, slots: "Slots", stop: asyncio.Event) -> None:
        """Work the task queue until `stop` is set. A worker that fails is made anew."""
        stopped = asyncio.create_task(stop.wait())
        while not stop.is_set():
            polling = self._worker(work, slots)
            running = asyncio.create_task(polling.run())
            await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                _log.warning("Polling %s failed: %s", self, running.exception())
                await asyncio.wait([stopped], timeout=_RPC_TIME.seconds)
            else:  # A server that is away would keep it from ending.
                await asyncio.wait([asyncio.create_task(polling.shutdown())], timeout=_STOP_SECONDS)

    def _worker(self, work: Activity, slots: "Slots") -> worker.Worker:
        async def beat() -> None:
            """By the workflow's own timeout, as another process with another lease began it."""
            timeout = activity.info().heartbeat_timeout or timedelta(seconds=self._lease)
            while True:
                activity.heartbeat()
                await asyncio.sleep(timeout.total_seconds() / 5)

        @activity.defn(name="norma.work")
        async def beating(mailbox: str) -> float | None:
            heart = asyncio.create_task(beat())
            try:
                return await work(mailbox)
            except asyncio.CancelledError:  # The worker stops, or Temporal has given up on this.
                return 0  # A failure would be logged, and tried again only after a pause.
            finally:
                heart.cancel()

        few = worker.FixedSizeSlotSupplier(8)
        return worker.Worker(
            self._client,
            task_queue=self._task_queue,
            workflows=[_Mailbox],
            activities=[beating],
            workflow_runner=worker.UnsandboxedWorkflowRunner(),
            # Or a workflow would first wait for the dead worker that had it.
            max_cached_workflows=0,
            max_heartbeat_throttle_interval=timedelta(seconds=0.2),
            disable_eager_activity_execution=True,
            tuner=worker.WorkerTuner.create_composite(
                workflow_supplier=few,
                activity_supplier=slots,
                local_activity_supplier=few,
                nexus_supplier=few,
            ),
        )


class Slots(worker.CustomSlotSupplier):
    """How many jobs a worker runs at once. Temporal releases a slot from a thread of its own."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._activities = Counter[asyncio.Task[None]]()
        """For each job's task, how many activities wait on it. Each of those has a slot."""

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Add a slot while a job waits for another, or all slots could fill with waiters."""
        self._add(1)
        try:
            yield
        finally:
            self._add(-1)

    @contextlib.contextmanager
    def used_by(self, job: asyncio.Task[None]) -> Iterator[None]:
        """An activity waits on a job's task. A job that outlives its activities keeps a slot."""
        if job not in self._activities:
            job.add_done_callback(self._forget)
        elif not self._activities[job]:
            self._add(1)
        self._activities[job] += 1
        try:
            yield
        finally:
            if job in self._activities:
                self._activities[job] -= 1
                if not self._activities[job]:
                    self._add(-1)

    def _forget(self, job: asyncio.Task[None]) -> None:
        if not self._activities.pop(job):
            self._add(1)

    def _add(self, count: int) -> None:
        with self._lock:
            self._free += count

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        """Poll until a slot is free, and take it."""
        while (permit := self.try_reserve_slot(ctx)) is None:
            await asyncio.sleep(0.05)
        return permit

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit | None:
        """Take a slot, or give None if all are in use."""
        with self._lock:
            if self._free <= 0:
                return None
            self._free -= 1
            return worker.SlotPermit()

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        """Do nothing, since a slot counts from when it is reserved."""

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        """Count the slot as free again."""
        self._add(1)
