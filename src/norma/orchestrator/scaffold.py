"""`norma init`: a config that fits the project, and a backlog. Nothing is overwritten."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..catalog import CURRENT, default_model
from ..config import trust_folder, untrusted_settings
from ..config.files import NAMES
from .backlog import BacklogError, BeadsBacklog, open_backlog
from .folders import state_folder, write_new
from .manifests import proposed_setup
from .repository import Repository

_OTHERS = {
    "opencode": "opencode/big-pickle",
    "codex": CURRENT["openai"][0],
    "claude_code": CURRENT["anthropic"][0],
    "copilot": CURRENT["openai"][0],
    "gemini": CURRENT["gemini"][0],
}
_CONFIG = """\
# After you change this file, run `norma trust`.
runtime:
  providers:
    norma:
      type: norma  # Norma's own agent. Without a model here, it uses your usual one.
      # norma: {{model: "{model}"}}
{providers}
cli:
  pdca: {{plan: norma, do: norma, check: norma, act: norma}}
  budgets:
    max_iterations: 5
    # task: {{cost: $2, time: 30min}}
    # loop: {{cost: $20, time: 8h}}
  retention: {{keep_last: 50, keep_days: 30}}
workspace:
  setup: {setup}  # Run in each new worktree, and again when a task changes a manifest.
  copy: []  # Ignored files that a worktree needs, such as .env.test.
planner:
  provider: norma
swarm:
  primary_role: coordinator
  default_provider: norma
  roles:
    coordinator:
      assignee: norma-coordinator
      instruction: Give each task to the role that fits, and settle those that come back.
    planner:
      assignee: norma-planner
      instruction: Split large tasks into small ones that can be verified, and assign them.
    implementer:
      assignee: norma-implementer
      instruction: Make the change that your task asks for, with its tests.
profiles:
{profiles}
"""
_PROVIDER = "    {0}:\n      type: {0}_acp\n      {0}_acp: {{model: {1}}}"
_PROFILE = """\
  {0}:
    cli:
      pdca: {{plan: {0}, do: {0}, check: {0}, act: {0}}}
    planner: {{provider: {0}}}
    swarm: {{default_provider: {0}}}"""


def initialise(repo: Repository) -> Iterator[str]:
    """Yields a line for each thing that it did."""
    root = repo.folder
    waiting = untrusted_settings(root)
    state = state_folder(root, create=True)
    setup = proposed_setup(root)
    config = _CONFIG.format(
        providers="\n".join(_PROVIDER.format(*each) for each in _OTHERS.items()),
        profiles="\n".join(map(_PROFILE.format, _OTHERS)),
        model=default_model("anthropic"),
        setup=json.dumps(setup),
    )
    if any((state / name).exists() for name in NAMES) or not write_new(state / NAMES[0], config):
        yield "Kept the config in .norma."
    else:
        yield "Wrote .norma/config.yaml."
        yield from (f"Each new worktree will run: {command}" for command in setup)
        if not waiting:  # Trust covers the whole folder, and we vouch only for our own file.
            trust_folder(root)
    if untrusted_settings(root):
        yield "This folder has settings that are not trusted: read them, then run `norma trust`."
    yield _backlog(repo, state)


def _backlog(repo: Repository, state: Path) -> str:
    beads, remark = repo.folder / ".beads", ""
    if not (beads.exists() or (state / "backlog.db").exists()) and shutil.which("bd"):
        try:
            BeadsBacklog(repo.folder).start()
        except BacklogError as error:
            shutil.rmtree(beads, ignore_errors=True)
            remark = f" Beads is not used, since {error}"
    if beads.is_dir():
        return "The backlog is in Beads."
    open_backlog(repo.folder).release()
    return f"The backlog is Norma's own: see `norma tasks --help`.{remark}"
