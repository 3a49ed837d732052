"""`BaseAgent`: whatever takes prompts. It need not be a model of ours that answers them."""

from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, Generic, TypedDict, Unpack, overload

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.events import Emit
from ..core.messages import Prompt
from ..core.typevars import ContextT, OutputT
from ..gateway.gateway import current, ignore
from ..journal.owners import Tenancy
from ..tools.definition import Tool
from .batches import CONCURRENCY, MAX_CONCURRENCY, Batch, Estimate, Identity, Item, estimate
from .batches.inputs import Inputs, read_inputs
from .bookkeeping import Bookkeeping
from .delegation import agent_tool
from .run.active import ActiveRun
from .run.request import RunRequest, answer_for
from .session import Session
from .starting import Runs, T


class MapOptions(TypedDict, Generic[ContextT], total=False):
    """What can be given to `map`."""

    prompt: Callable[[Any], Prompt]
    """Makes an input's prompt. By default, an input is its own."""
    key: Callable[[Any], object] | None
    """Names an input. With a journal, a batch that starts again does only what is left."""
    concurrency: int | None
    """How many runs go at once: 8 by default, and 10,000 with `batch`."""
    budget: Budget | Scope | None
    """Covers the whole batch."""
    context: ContextT
    """For every run's tools and hooks."""
    batch: bool
    """Whether to ask through the provider's batch API, which is cheaper and slower."""
    name: str | None
    """What its spend is kept under. Unfinished, it carries that into a start of the same name."""


class BaseAgent(Bookkeeping, Runs[ContextT, OutputT]):
    """A harness with sessions, batches and the rest. A subclass says in `drive` what a run does."""

    can_pause = True

    def session(
        self,
        id: str | None = None,
        *,
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Session[ContextT, OutputT]:
        """A handle on a conversation, new or old. Nothing is read or written until it is used.

        Args:
            id: Its name in the journal. Left out, it gets a new one.
            owner: Whose it is. A new session becomes theirs, and every use of one that is not
                theirs raises `WrongOwner`. A handle with no owner may use any session.
            labels: To find it and group its spend by. A run adds them to those that it has.

        Raises:
            SetupError: The id, the owner or a label cannot be used.
        """
        return Session(self, id, Tenancy.of(owner, labels))

    def as_tool(self, name: str, description: str) -> Tool[object]:
        """This agent as another's subagent: in that one's project, and within its limits.

        Args:
            name: Of the tool.
            description: Tells the other agent what to give this one.
        """
        return agent_tool(self, name, description)

    @overload
    def map(
        self, inputs: Inputs, **options: Unpack[MapOptions[ContextT]]
    ) -> AsyncGenerator[Item[OutputT], None]: ...
    @overload
    def map(
        self, inputs: Inputs, *, output: type[T], **options: Unpack[MapOptions[ContextT]]
    ) -> AsyncGenerator[Item[T], None]: ...
    @overload
    def map(
        self, inputs: Inputs, *, output: Any, **options: Unpack[MapOptions[ContextT]]
    ) -> AsyncGenerator[Item[Any], None]: ...
    def map(
        self, inputs: Inputs, *, output: Any = None, **options: Unpack[MapOptions[ContextT]]
    ) -> AsyncGenerator[Item[Any], None]:
        """A run for each input, yielded as each ends. An item that fails does not stop the rest.

        Args:
            inputs: Each is taken only when its run can start.
            output: The type of each answer.
            options: Such as `key`, `budget` and `batch`: see `MapOptions`.

        Raises:
            SetupError: `batch` is set, and the model has no batch API.
            Failure: One that every later item would meet too: the batch's budget or the provider's
                quota is spent, the key is refused, the provider is down, or the journal failed.
        """
        if options.get("batch"):
            from ..gateway.batched import require_batches

            require_batches(self.model)
        given: dict[str, Any] = {name: each for name, each in options.items() if each is not None}
        given.setdefault("concurrency", MAX_CONCURRENCY if options.get("batch") else CONCURRENCY)
        return Batch(self, output=self.output if output is None else output, **given).run(inputs)

    async def estimate(
        self,
        inputs: Inputs,
        *,
        output: Any = None,
        prompt: Callable[[Any], Prompt] = lambda input: input,
        context: ContextT | None = None,
        output_tokens: int | None = None,
    ) -> Estimate:
        """What `map` is likely to cost with the same arguments. The model is not asked.

        It assumes one ask for each input, at list price, and counts only the text of a prompt.

        Args:
            inputs: All are read, so a generator is used up.
            output: The type of each answer.
            prompt: Makes an input's prompt. An input on which it fails is not counted.
            context: For the system function and the toolsets.
            output_tokens: Of each reply, thinking included. By default 300, or less if the type of
                the answer or the model's `max_tokens` allows no more.

        Raises:
            SetupError: An argument cannot be used.
        """
        answer = answer_for(self.output if output is None else output)
        identity = await Identity.of(self, answer, context)
        ready = read_inputs(inputs, prompt, None)
        return await estimate(
            ready, self.model, identity, answer=answer, output_tokens=output_tokens
        )

    def prepare(self, request: RunRequest, emit: Emit = ignore) -> ActiveRun:
        """A run in a new session, whose processes end with it."""
        request.inside = current.get(None)
        return self.session().prepare_last(request, emit)
