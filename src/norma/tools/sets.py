"""The built-in tools, in the sets that users ask for. Each loads when it is first asked for."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..core.failures import SetupError
from .definition import Tool

if TYPE_CHECKING:
    from ..system.addresses import AddressGuard


def coding_tools(
    env: Mapping[str, str] | None = None, background: bool = True
) -> list[Tool[object]]:
    """Tools to read, change and search files, and to run commands.

    Commands get this process's variables, less its secrets, with `env` on top. With `background`
    off, none goes on after its call.
    """
    from .files import arrange, read, write
    from .search import grep, listing
    from .shell import bash, tasks

    env = _variables(env)
    tools = [read.read, write.write, write.edit, write.multi_edit]
    tools += [listing.ls, listing.glob, grep.grep]
    tools += [arrange.move, arrange.copy, arrange.delete, arrange.mkdir]
    tools += [bash.bash_tool(env, background), tasks.sleep]
    if background:
        tools += [tasks.task_output, tasks.task_stop, tasks.task_list, bash.monitor_tool(env)]
    return tools


def terminal_tools(env: Mapping[str, str] | None = None) -> list[Tool[object]]:
    """Tools to drive interactive programs on pseudo-terminals."""
    from .shell.terminals import open_tool, shell_close, shell_list, shell_read, shell_send

    return [open_tool(_variables(env)), shell_send, shell_read, shell_close, shell_list]


def web_tools(
    search: str | None = "duckduckgo",
    *,
    api_key: str | None = None,
    search_url: str | None = None,
    guard: "AddressGuard | None" = None,
    proxy: str | None = None,
    verify: bool | str | os.PathLike[str] = True,
    timeout: float = 30,
) -> list[Tool[object]]:
    """WebFetch and, unless `search` is None, WebSearch. They reach only public addresses.

    `search` is duckduckgo, brave or tavily. `verify` may name a file of further authorities.
    """
    from ..system.addresses import AddressGuard

    try:
        from .web.client import Client
        from .web.pages import fetch_tool
        from .web.search import search_tool
    except ModuleNotFoundError as error:
        raise SetupError("the web tools need: pip install 'norma-agent[web]'") from error
    client = Client(guard or AddressGuard(), proxy, verify, timeout)
    tools = [fetch_tool(client)]
    return tools if search is None else [*tools, search_tool(client, search, api_key, search_url)]


def _variables(env: Mapping[str, str] | None) -> dict[str, str]:
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise SetupError("env= takes a dict of variables, as in env={'CI': '1'}")
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str) and name) or "=" in name:
            raise SetupError(f"env= has {name!r}: each name and each value must be a string")
    return dict(env)
