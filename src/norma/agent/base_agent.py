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
    """Names an input. With a journal, a batch that starts again does only what is left.

    An answer is reused only with the same key, prompt, system text, type of answer and context
    data; model, address, effort, thinking, sampling, `extra`, guardrail and safety settings; tools,
    by name, description and schema; root, if they work on files; and hooks, by point and function
    name. Toolsets are asked for their tools as the batch starts, so an MCP server that is down
    counts as a change.

    These may change: the batch's name, budget and order; the API key, price, `max_tokens`, retries,
    pool and fallback; permissions; the code inside a tool or hook, and a toolset's instructions. To
    ask again after such a change, change the keys.

    Context data is the context's attributes, and the public ones of what it holds, six levels deep.
    Keep out of it whatever differs at each start, such as the time.

    Release 0.1.0 did not record a model's settings or the hooks. Its answers hold for the first
    agent that comes for them with the same model, system text, context, type and tool names.
    """
    concurrency: int | None
    """How many runs go at once: 8 by default, and with `batch` 10,000, which is the most."""
    budget: Budget | Scope | None
    """Covers the whole batch, from its first input on. The agent's covers each item."""
    context: ContextT
    """For every run's tools and hooks."""
    batch: bool
    """Whether to ask through the provider's batch API, which is cheaper and slower.

    Requests go as one batch once no more have come for 2 seconds. A batch has up to 50,000 of them
    and 100 MB, or 19 MB on Gemini, and more are split. Lower `concurrency` if the provider says
    that the account has too much queued. A `Pool` does not apply. Norma asks about each batch at
    least once a minute, and waits out an outage.

    Each request is held and charged at the listed batch price, or the higher one if that changes
    within two days. Under a cap a model with none listed is refused. A `price=` of your own is used
    as it is. A request holds at least 1,024 tokens of output, unless `max_tokens` or the answer's
    type allows fewer. In a named budget, which others share, it holds 4,096 and room to think, and
    more only once a reply was cut.

    - One that expired, or that the provider failed, is free, and goes in a later batch up to the
      model's `retries`.
    - One that was invalid, or cancelled at the provider, is free. Its item fails, or its fallback
      is asked.
    - If its batch has no word of it, or is gone, it costs its whole hold as "up to". It goes in a
      later batch, unless that batch was cancelled.
    - If the provider refuses to show its batch, the item fails, and its whole hold counts until the
      next start collects it.

    Only the tools and system prompt are marked for the prompt cache, since an item's next turn
    comes too late to read the rest. A batch's requests may all run at once, and each pay to write
    those. So on Claude, when four or more share over 3,000 bytes of them, one goes ahead in a batch
    of its own and writes them for an hour. The others wait for it, an hour at most, unless
    `cache="short"`. No hit is promised, so each is still held at the rate of a write.

    What finds a batch is journalled before it leaves: its time, size and requests' ids at
    Anthropic, its `metadata` at OpenAI, and its display name at Gemini. If the process died before
    it heard the batch's id, Norma waits 30 seconds and looks through the provider's list, and sends
    the requests again only if the batch is not there.

    After a stop, a hold counts in full until its item is started again, and new requests wait up to
    a minute for such items. A named budget counts it as spent, as "up to", and gets the true cost
    if the reply is collected within 31 days.
    """
    name: str | None
    """What its spend is kept under. A new name starts from zero.

    An unfinished batch carries its money and time into its next start, whichever inputs that has,
    where they count against the `budget` given then. Turns count anew. One that ran to its end
    carries them only if the next start begins with an input that was tried before, as when the
    failed ones are retried.

    Without a name, a batch is known by its model, system text, context data and type of answer, and
    only if it has a `key`. So name those that share these and should not share a cap. Unnamed ones
    that run at the same time each count their own spend, and one with a budget then starts a second
    late.
    """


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

        Ids are shared by all owners. An owner or a label's value is one line of up to 200
        characters. A handle takes up to 32 labels, whose names have up to 64 letters, digits and `.
        _ -`. Letter case counts. All of a session's spend is reported under the labels that it has
        now. Forks, subagents and runs inside a tool get the owner and the labels.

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
            name: The tool's name.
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

        An exception from `prompt`, `key` or a validator fails its item, as the error's `__cause__`.
        To leave the loop over a batch that is kept in a variable, `await batch.aclose()`. Without a
        journal, memory grows by 4 kB or more an item.

        Args:
            inputs: An iterable, or an async one. Each is taken only when its run can start. A sync
                generator is read in a thread, so that a slow one holds up no run.
            output: The type of each answer.
            options: Such as `key`, `budget` and `batch`: see `MapOptions`.

        Raises:
            SetupError: `batch` is set, and the model or its fallback has no batch API.
            SessionBusy: The same batch is under way already.
            Failure: One that every later item would meet too, once the items under way have come.
                The batch's budget or the provider's quota is spent, the key gets a 401, the journal
                fails, or the inputs raise. Or the provider fails 20 new items with no answer in
                between, or more than `concurrency` if that is more: it is unreachable, forbids
                them, lacks the model, or still has an error or a rate limit after the retries. Bad
                requests and bad settings count too, until one item has been answered.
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

        It assumes one ask for each input, at list price, and counts only the text of a prompt, at
        four bytes a token. Thinking, tool turns and attachments make a batch dearer than that, and
        caching and batch APIs make it cheaper. Only a budget is a bound.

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
