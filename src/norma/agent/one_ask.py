"""Asking a model one thing, with no tools."""

from typing import Any, TypeVar, Unpack, cast, overload

from ..core.messages import Prompt, user_message
from ..core.result import Result
from ..models.model import Model
from .agent import Agent
from .run.request import CommonOptions, RunOptions, RunRequest

T = TypeVar("T")


class AskOptions(CommonOptions[Any], total=False):
    """What can be given to `ask` and `complete`: a run's options, and a system prompt."""

    system: str


@overload
async def complete(
    model: Model | str, prompt: Prompt, **options: Unpack[AskOptions]
) -> Result[str]: ...
@overload
async def complete(
    model: Model | str, prompt: Prompt, *, output: type[T], **options: Unpack[AskOptions]
) -> Result[T]: ...
@overload
async def complete(
    model: Model | str, prompt: Prompt, *, output: Any, **options: Unpack[AskOptions]
) -> Result[Any]: ...
async def complete(
    model: Model | str, prompt: Prompt, *, output: Any = None, **options: Unpack[AskOptions]
) -> Result[Any]:
    """`ask`, with the cost and usage too."""
    return await _ask(model, prompt, output, options, wants_only_output=False)


async def _ask(
    model: Model | str, prompt: Prompt, output: Any, options: AskOptions, *, wants_only_output: bool
) -> Result[Any]:
    agent = Agent(model, system=options.pop("system", ""), compaction=False)
    request = RunRequest.of(user_message(prompt), output, cast(RunOptions, options))
    request.continues_cut_replies = False
    request.is_last = request.is_lone = True
    request.wants_only_output = wants_only_output
    return await agent.session().perform(request)


@overload
async def ask(model: Model | str, prompt: Prompt, **options: Unpack[AskOptions]) -> str: ...
@overload
async def ask(
    model: Model | str, prompt: Prompt, *, output: type[T], **options: Unpack[AskOptions]
) -> T: ...
@overload
async def ask(
    model: Model | str, prompt: Prompt, *, output: Any, **options: Unpack[AskOptions]
) -> Any: ...
async def ask(
    model: Model | str, prompt: Prompt, *, output: Any = None, **options: Unpack[AskOptions]
) -> Any:
    """Ask a model one thing, with no tools. It gives the text, or a value of the type `output`.

    `prompt` and `output` are as for `Agent.run`, and `AskOptions` has the other options.
    """
    return (await _ask(model, prompt, output, options, wants_only_output=True)).output
