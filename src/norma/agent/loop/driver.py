"""An `Agent`'s driver: get ready, and run the loop for each agent that has the conversation."""

from functools import partial

from ...core.events import Emit, Event
from ...core.failures import SetupError
from ...core.messages import Text
from ...core.partials import Partials
from ...core.text import choices
from ...gateway.gateway import Gateway, ignore
from ...models.request import ANY_TOOL, Setup
from ...tools.registry import Registry
from ..context.clearing import Clearer
from ..handoffs import agent_in_charge
from ..harness import Harness
from ..run.active import ActiveRun
from ..run.preparing import brief, equip, introduce_prompt, take_prompt
from .review import Review
from .settings import LoopSettings
from .stuck import StuckWatch
from .turns import MAX_CONTINUATIONS, Loop


async def converse(run: ActiveRun, settings: LoopSettings) -> object:
    """Ask the model and make its calls until it answers, and give that answer."""
    gateway, request, first = run.gateway, run.request, run.harness
    review = Review(
        gateway=gateway, answer=request.answer, check=run.check, tries=request.tries or first.tries
    )
    if request.answer is not None and gateway.emit is not ignore:
        gateway.emit = _with_partials(gateway, Partials(request.answer))
    agent = _take_over(run)
    await introduce_prompt(run, agent)
    await take_prompt(run)
    while True:
        setup = await equip(run, request.answer, agent)
        _apply_choice(gateway, setup, review.call_due)
        if await _loop(run, agent, getattr(agent, "loop", settings), setup, review).run():
            return review.output
        agent = _take_over(run)


def _take_over(run: ActiveRun) -> Harness:
    gateway = run.gateway
    agent = agent_in_charge(run.harness, gateway.state.handoff)
    if gateway.state.handoff is not None:
        gateway.hand_over(run.model_for(agent), agent.equipment.hooks)
    return agent


def _loop(
    run: ActiveRun, agent: Harness, settings: LoopSettings, setup: Setup, review: Review
) -> Loop:
    request = run.request
    clears = settings.clearing and settings.compaction is True
    return Loop(
        gateway=run.gateway,
        setup=setup,
        review=review,
        mailbox=run.mailbox,
        brief=partial(brief, run.gateway, agent),
        make_room=settings.keeper(run.gateway, setup).make_room,
        continuations=MAX_CONTINUATIONS if request.continues_cut_replies else 0,
        clearer=Clearer(run.gateway, has_history=bool(request.history)) if clears else None,
        stuck=StuckWatch() if settings.stop_when_stuck else None,
        wrap_up=settings.wrap_up,
    )


def _apply_choice(gateway: Gateway, setup: Setup, due: str | None) -> None:
    if gateway.state.run.terms.tool_choice == "none":
        gateway.equip(Registry(()))  # Not every provider can forbid a call.
    names = [each["name"] for each in setup.tools]
    if due is None or due in names or (names and due == ANY_TOOL):
        return
    way_out = choices(due, [*names, "required", "none"]) if names else "this agent has no tools"
    raise SetupError(f"tool_choice={due!r} names no tool that the model is shown: {way_out}")


def _with_partials(gateway: Gateway, partials: Partials) -> Emit:
    usual, state = gateway.emit, gateway.state

    asked_at = None

    def emit(event: Event) -> None:
        nonlocal asked_at
        usual(event)
        if type(event) is not Text:
            return
        if asked_at != state.asked_at:
            asked_at = state.asked_at
            partials.start(state.run.text if state.run.last_ending in ("length", "paused") else "")
        if partial := partials.add(event.text):
            usual(partial)

    return emit
