"""What the tests of workflows share."""

import pytest

from norma import Waiting, tool


def paying(paid):
    @tool
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"Paid {amount}."

    return pay


async def through_a_wait(flow_of, *arguments, **at):
    """Run up to the wait for "go", and then again from the start."""
    with pytest.raises(Waiting, match="waits for the event 'go'"):
        await flow_of.run(*arguments, **at)
    assert await flow_of.session(at["id"], journal=at["journal"]).send("go")
    return await flow_of.run(*arguments, **at)
