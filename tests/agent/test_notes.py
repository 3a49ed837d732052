"""What a model is told between prompts and turns: instructions, and what became of its work."""

import pytest
from provider import Reply, Status

from norma import Agent, Failure, Permissions
from norma.agent.toolsets.background import AwaitBackground
from norma.agent.toolsets.guides import FolderGuides
from norma.tools import coding_tools

ANYTHING = Permissions("bypassPermissions", sandbox=False, deny=["Read(./hidden/AGENTS.md)"])


def said(request):
    return [each["content"] for each in request["messages"] if each["role"] == "user"]


def call(name, **input):
    return Reply(calls=[(name, input)])


async def test_a_folders_instructions_come_once_when_work_reaches_it(provider, tmp_path):
    files = {
        "a/AGENTS.md": "\ufeffCents.\r\n",
        "a/CLAUDE.md": "Second best.",
        "a/b/CLAUDE.md": "Tabs.",
        "a/b/x.py": "",
        "c/AGENTS.md": "Be brief.",
        "hidden/AGENTS.md": "Denied.",
        "node_modules/m/AGENTS.md": "A stranger's.",
        "unvisited/AGENTS.md": "Not yet.",
        "linked/.env": "KEY=secret",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "linked/AGENTS.md").symlink_to(".env")
    provider.script(
        call("Read", file_path="a/b/x.py"),
        call("Bash", command="true a hidden linked node_modules/m; cd c"),
        "Done.",
    )
    tools = [*coding_tools(), FolderGuides()]
    await Agent(provider.model(), tools=tools, root=tmp_path, permissions=ANYTHING).run("Go.")
    assert said(provider.requests[-1]) == [
        "Go.",
        "The project's a/AGENTS.md says:\n\nCents.\n\nThe project's a/b/CLAUDE.md says:\n\nTabs.",
        "The project's c/AGENTS.md says:\n\nBe brief.",
    ]


async def test_a_prompt_with_no_answer_is_withdrawn_by_the_next_but_not_by_a_resume(provider):
    provider.script(Status(401), Status(401), "A README.", "Yes.")
    session = Agent(provider.model()).session()
    with pytest.raises(Failure):
        await session.run("Delete the docs.")
    with pytest.raises(Failure):
        await session.resume()
    assert said(provider.requests[-1]) == ["Delete the docs."]
    await session.run("What is here?")
    await session.run("Is that all?")
    _, mark, *rest = (each.text for each in await session.messages() if each.role == "user")
    assert "withdrawn" in mark and rest == ["What is here?", "Is that all?"]
    assert "withdrawn" in str(provider.requests[-1])


async def test_a_run_waits_for_its_background_command_or_fails(provider, tmp_path):
    def agent(seconds):
        tools = [*coding_tools(), AwaitBackground(seconds)]
        return Agent(provider.model(), tools=tools, root=tmp_path, permissions=ANYTHING)

    def let_it_end(body):
        (tmp_path / "go").touch()
        return "Still waiting."

    build = call("Bash", command="until [ -e go ]; do sleep 0.02; done", run_in_background=True)
    provider.script(build, "I will wait.", "I will wait.")
    with pytest.raises(Failure, match=r"task_1: .* did not end"):
        await agent(0.01).run("Build.")
    provider.script(build, "I will wait.", let_it_end, "It is built.")
    assert (await agent(30).run("Build.")).text == "It is built."
    assert "<status>completed</status>" in said(provider.requests[-1])[-1]
