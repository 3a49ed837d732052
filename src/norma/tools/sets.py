"""The built-in tools, in the sets that users ask for. Each loads when it is first asked for."""

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..core.failures import SetupError
from ..system.extras import install_command
from .definition import Tool

if TYPE_CHECKING:
    from ..system.addresses import AddressGuard

_RARE = ("Copy", "Mkdir", "Monitor", "Move", "TaskList", "sleep")


def coding_tools(
    env: Mapping[str, str] | None = None, background: bool = True
) -> list[Tool[object]]:
    """Tools to read, change and search files, and to run commands.

    **Files**

    - `Read(file_path, offset, limit)` shows up to 2,000 numbered lines of a file of any size, each
      cut at 2,000 characters. It shows images up to 3.75 MB, and PDFs up to 20 MB.
    - `Write(file_path, content)` creates or replaces a file, and makes its folders.
    - `Edit(file_path, old_string, new_string, replace_all)` replaces exact text, up to 100,000
      times. A miss shows the nearest text, and several matches give their lines.
    - `MultiEdit(file_path, edits)` makes up to 200 edits in order: all, or none.
    - `Move(source, destination)`, `Copy(source, destination)` and `Delete(path)` take a file or a
      folder, up to 64 MB and 10,000 paths, which are kept for a rewind. `destination` is the whole
      new path, and must not exist. `Mkdir(path)` makes a folder and those above it.

    An edit keeps line endings, a BOM, UTF-16, bytes that do not decode, the mode and links, or is
    refused. Writes are atomic, so other hard links keep the old content. A read-only file or folder
    stops a change before any of it is made. What the session has read is remembered over a restart,
    and over a compaction for the latest 1,000 files. A file to change may be 64 MB, or 200,000
    lines at once if their endings are mixed; one so large delays other tasks by a fraction of a
    second.

    A path may have 4,096 characters and 256 levels. If it does not exist, the error gives any that
    differs only in accents, Unicode form, letter case, or the kind of quote, dash or space. That
    one is not opened, since the rules judged the path as it was typed.

    **Search**

    - `LS(path)` lists folders, then files with their sizes.
    - `Glob(pattern, path, newest)` finds up to 1,000 files, newest first. If over 2,500 match they
      come in path order, unless `newest` is given. A pattern with no slash matches at any depth,
      brackets also match themselves, and `src/**.py` means `src/**/*.py`. It may have 1,024
      characters and 256 choices from braces.
    - `Grep(pattern, path, glob, type, output_mode, multiline, head_limit, offset)` also takes `-i`,
      `-n`, `-A`, `-B` and `-C`. It gives `files_with_matches`, `content` or `count`, sorted by
      path, 250 lines at a time. A pattern may have 10,000 characters, 50 levels of groups, and
      100,000 items once its counts are multiplied out.

    Glob and Grep include dotfiles, and follow no links. They leave out `.git`, `node_modules`, what
    git's ignore files of up to 1 MB name, and what a deny rule hides or the user cannot read. Glob
    also leaves out `vendor`, and Grep binary files and files of secrets. To search an ignored
    folder, give it as `path`.

    Without `rg`, and for look-arounds and `multiline`, a built-in search is used. It gives up on a
    match after 10 seconds, and takes 64 MB in one line, one UTF-16 file or one piece of a
    `multiline` search. Both searches end a line only at LF. They differ in one known way: ripgrep
    13 overlooks a `!` rule that directly follows the BOM of a nested `.gitignore`.

    **Commands**

    - `Bash(command, timeout_ms, run_in_background, unsandboxed)` runs a fresh `bash -c` in the
      root. The timeout is 2 minutes by default, and 10 at most.
    - `Monitor(command, description, unsandboxed)` starts a command in the background.
    - `TaskOutput(task_id, max_bytes, block, timeout_ms)` gives a background command's status and
      latest output. `TaskStop(task_id)` stops one or all, and `TaskList()` lists them.
    - `sleep(seconds)` waits for 1 to 3,600 seconds.

    A session may have 64 commands and terminals at once, and one is stopped after 50 MB of output.
    A stop sends SIGTERM, then SIGKILL, to all that it started. The output of one that passes is cut
    past 6,000 characters, to its first 1,000 and last 3,000, unless it is run for what it prints,
    as `cat` and `git diff` are. Escape sequences stay only in the file that has the whole output.

    Args:
        env: Variables for commands. They go on top of those that the sandbox lists or, outside it,
            of all this process's but those named like a secret.
        background: Whether a command may go on after its call. If not, a timeout stops it.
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


def lean_coding_tools(env: Mapping[str, str] | None = None) -> list[Tool[object]]:
    """`coding_tools`, with those deferred whose work Bash mostly does, to keep requests short."""
    return [
        dataclasses.replace(each, deferred=True) if each.name in _RARE else each
        for each in coding_tools(env)
    ]


def terminal_tools(env: Mapping[str, str] | None = None) -> list[Tool[object]]:
    """Tools to drive interactive programs on pseudo-terminals.

    They are judged and sandboxed as Bash is, and their results are JSON.

    - `shell_open` starts `command`. By `mode`, `hands-free` returns at once; `interactive` waits
      for `prompt_regex`, `quiet_ms` of silence or the exit; `dispatch` reports those later; and
      `monitor` reports the exit and each of up to 32 `watch` patterns.
    - `shell_send` types up to 128 KiB of `text`, enter (`submit`), `keys` such as `ctrl+c`, `hex`
      and `paste`, and then waits in the same way.
    - `shell_read` gives new output from the last 256 KiB, or with `view="screen"` the screen as
      drawn.
    - `shell_close` ends one, and `shell_list` lists them.

    A terminal that has been idle for 30 minutes, or exited 5 minutes ago, is dropped at the next
    call.
    """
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

    `WebFetch(url, extract)` gives HTML as Markdown, passes other text through, and shows images and
    PDFs. `extract` adds links, forms, scripts, comments and meta tags. A redirect to another host
    is followed only if the permissions allow that host unasked. A URL may have 8,192 characters. A
    page is cut, with a note, at 2 MiB, 60,000 tags, 10,000 open tags or 10,000 attributes in one.

    `WebSearch(query, limit)` gives up to 20 titles, URLs and descriptions, as JSON, for a query of
    up to 2,000 characters. The services are tested against local stand-ins only.

    Args:
        search: "duckduckgo", "brave" or "tavily". The first needs no key and limits automated use,
            so choose another for steady work.
        api_key: In place of `BRAVE_API_KEY` or `TAVILY_API_KEY`.
        search_url: Another address for the search service.
        guard: An `AddressGuard`, to exempt a host of your own.
        proxy: An HTTP proxy, which is never bypassed. The proxy variables are not read.
        verify: A PEM file of further authorities, or False to skip TLS checks.
        timeout: Seconds for a whole request.

    Raises:
        SetupError: An option cannot be used, or the extra `web` is not installed.
    """
    from ..system.addresses import AddressGuard

    try:
        from .web.client import Client
        from .web.pages import fetch_tool
        from .web.search import search_tool
    except ModuleNotFoundError as error:
        raise SetupError(f"the web tools need: {install_command('web')}") from error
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
