"""Laying files, a profile and variables over one another.

From lowest to highest, these are:

- The user's file, the project's, and the one in `--config-dir`. Each is followed by its own
  `default` profile if no other is chosen. A folder's `config.yml` and `cli.yaml` are read after its
  `config.yaml`. `XDG_CONFIG_HOME` moves the user's, which on macOS is in
  `~/Library/Application Support/norma`.
- The profile that `--profile` or `NORMA_PROFILE` chooses, from each of those files in turn.
- Variables named after the key, such as `NORMA_BUDGET_COST` and `NORMA_SWARM_MAX_HANDOFFS`.
- Flags.

A layer that changes `model` drops the `price` and `window` below it, and `base_url` and `options`
too if the provider changes.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from ..catalog import rules_for
from ..core.failures import SetupError
from ..core.text import choices, one_line, printable
from ..system.paths import Paths
from .files import NAMES, ProjectFiles, project_root, read_files, read_folder
from .projects import enclosing_projects
from .records import read_record
from .settings import (
    ADDING,
    SECTIONS,
    BudgetSettings,
    ConfigSettings,
    ModelBlock,
    PermissionSettings,
    PriceSettings,
)
from .tree import EMPTY, ConfigNode, Key, merge
from .trust import GUARDS, is_trusted, only_tightens
from .typed import build, from_variables, tidy

T = TypeVar("T")


@dataclass(frozen=True)
class Config:
    """The settings for one project. None means that nothing set it."""

    model: str | None
    base_url: str | None
    price: PriceSettings | None
    window: int | None
    options: ModelBlock
    system: str | None
    journal: str | None
    clearing: bool | None
    budget: BudgetSettings
    permissions: PermissionSettings
    root: Path
    trusted: bool
    ignored: tuple[str, ...]
    """Lines that tell the user what was left out for lack of trust."""
    env: dict[str, str] = field(repr=False)
    """The project's `.env`, if it is trusted. The real environment should win over it."""
    mcp: dict[Path, bytes] = field(repr=False)
    """The files that list MCP servers, lowest first. The project's count only if it is trusted."""
    enclosing: dict[Path, PermissionSettings]
    """The projects around this one, outermost first. Their deny and ask rules hold here too, with
    paths that start from their own folders. Their limits are part of `budget`."""
    _layers: list[ConfigNode] = field(repr=False, compare=False)

    def section(self, name: str, type: type[T]) -> T:
        """Read one of `SECTIONS` as a `msgspec.Struct`, or as a dict of them."""
        if name not in SECTIONS:
            raise SetupError(f"{name} is not a section: {choices(name, SECTIONS)}")
        variables = {**self.env, **os.environ}
        merged = EMPTY
        for layer in self._layers:
            if node := layer.find(name):
                merged = merge(merged, tidy(node, type, (name,)))
        merged = merged.expanded(variables)
        if node := from_variables(type, f"NORMA_{name.upper()}", variables):
            merged = merge(merged, tidy(node, type, (name,)))
        section: T = build(merged, type, (name,))
        return section


class _Layer(NamedTuple):
    path: Path
    node: ConfigNode
    trusted: bool


def load_config(
    root: str | os.PathLike[str],
    *,
    profile: str | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    trust: bool = False,
    model: str | None = None,
    settings_only: bool = False,
) -> Config:
    """Read the user's file, the project's, `config_dir`'s and `NORMA_*`, each over the last.

    `trust` trusts the project this once. `model` goes over everything, and drops an address, price
    or window that was written for another model. With `settings_only`, `ignored` leaves out what
    only a running agent would miss: MCP servers, and a `.env` that has no `NORMA_*` variable.
    """
    project = ProjectFiles.read(root)
    record = read_record(project.root)
    trusted = trust or is_trusted(project, record)
    env = project.env.values() if trusted else {}
    variables = {**env, **os.environ}
    files = _files(project, trusted, config_dir)

    merged, used = EMPTY, []
    ignored: dict[Path, list[str]] = {}
    chosen = profile or variables.get("NORMA_PROFILE")
    for layer in _with_profile(files, chosen):
        node = layer.node
        if not layer.trusted:
            node = _tightening(node, merged, ignored.setdefault(layer.path, []))
        used.append(node)
        merged = _lay(merged, _expanded(node.without(*SECTIONS), variables))
    enclosing = {}
    for folder in enclosing_projects(project.root):
        limits, enclosing[folder] = _restrictions(folder, chosen, variables, merged)
        merged = _lay(merged, limits)
    if given := from_variables(ConfigSettings, "NORMA", variables):
        merged = _lay(merged, tidy(given, ConfigSettings))
    if model:
        merged = _lay(
            merged, ConfigNode({"model": ConfigNode(model, "the command line")}, merged.where)
        )
    prefix = "NORMA_" if settings_only else ""
    if not trusted and any(name.startswith(prefix) for name in project.env.written):
        ignored[project.env.path] = ["the variables"]
    if not (trusted or settings_only):
        ignored |= {path: ["the MCP servers"] for path in project.mcp}

    why = "its settings have changed since you trusted it" if record.trusted else "it is untrusted"
    return Config(
        **_finished(build(merged, ConfigSettings), project.root, record.allow),
        root=project.root,
        trusted=trusted,
        ignored=tuple(
            printable(
                f"Ignored {one_line(', '.join(dict.fromkeys(names)))} in this folder's "
                f"{path.relative_to(project.root)}, because {why}: run `norma trust` to use them"
            )
            for path, names in ignored.items()
            if names
        ),
        env=env,
        mcp=read_files(Paths("norma").config / "mcp.json") | (project.mcp if trusted else {}),
        enclosing=enclosing,
        _layers=used,
    )


def _files(
    project: ProjectFiles, trusted: bool, extra: str | os.PathLike[str] | None
) -> list[_Layer]:
    own = read_folder(Paths("norma").config)
    named = {} if extra is None else read_folder(project_root(extra))
    if extra is not None and not named:
        raise SetupError(printable(f"{extra} has no {NAMES[0]}: add one, or name another folder"))
    layers = [_Layer(path, node, True) for path, node in own.items()]
    layers += [_Layer(path, node, trusted) for path, node in project.documents.items()]
    layers = [layer for layer in layers if layer.path not in named]
    return layers + [_Layer(path, node, True) for path, node in named.items()]


def _restrictions(
    folder: Path, profile: str | None, variables: Mapping[str, str], under: ConfigNode
) -> tuple[ConfigNode, PermissionSettings]:
    """An enclosing project's limits where they are tighter, and its deny and ask rules."""
    if not any(os.path.lexists(folder / ".norma" / name) for name in NAMES):
        return EMPTY, PermissionSettings()
    outer = ProjectFiles.read(folder)
    trusted = is_trusted(outer, read_record(folder))
    files = [_Layer(path, node, trusted) for path, node in outer.documents.items()]
    has_profile = profile and any(file.node.find("profiles", profile) for file in files)
    merged = EMPTY
    for layer in _with_profile(files, profile if has_profile else None):
        merged = merge(merged, layer.node, adding=ADDING)
    merged = merged.keeping(lambda key, leaf: trusted or not leaf.has_variables)
    limits = merged.keeping(lambda key, leaf: key[0] == "budget")
    rules = merged.keeping(lambda key, leaf: key in GUARDS)
    if trusted:
        variables = {**outer.env.values(), **variables}
    limits, rules = limits.expanded(variables), rules.expanded(variables)
    return _tightening(limits, under, []), build(rules, ConfigSettings).permissions


def _with_profile(files: list[_Layer], name: str | None) -> list[_Layer]:
    """A profile that was asked for goes over every file; `default` goes over its own."""
    chosen = name not in (None, "", "default")
    layers: list[_Layer] = []
    last: list[_Layer] = []
    for file in files:
        layers.append(file._replace(node=file.node.without("profiles")))
        if node := file.node.find("profiles", name or "default"):
            (last if chosen else layers).append(file._replace(node=node))
    if chosen and not last:
        known = [known for file in files for known in (file.node.find("profiles") or EMPTY).entries]
        raise SetupError(
            printable(one_line(f"there is no profile {name}: {choices(str(name), known)}"))
        )
    return layers + last


def _tightening(node: ConfigNode, under: ConfigNode, ignored: list[str]) -> ConfigNode:
    limits = build(under.without("price"), ConfigSettings)  # A later layer may complete the price.

    def wanted(key: Key, leaf: ConfigNode) -> bool:
        if not (kept := only_tightens(key, leaf, limits)):
            ignored.append(".".join(key[:2]))
        return kept

    return node.keeping(wanted)


def _expanded(node: ConfigNode, variables: Mapping[str, str]) -> ConfigNode:
    """A prompt is left as it is: one that mentions $API_KEY must not come to hold the key."""
    filled = node.without("system").expanded(variables)
    return ConfigNode(node.entries | filled.entries, node.where)


def _lay(under: ConfigNode, over: ConfigNode) -> ConfigNode:
    """A price belongs to one model, and an address or a header to one provider."""
    old, new = under.find("model"), over.find("model")
    if old and new and old.value != new.value:
        under = under.without("price", "window")
        was = provider_of(str(old.value)) or "openai"  # As a bare name with an address speaks.
        if provider_of(str(new.value)) not in (was, ""):
            under = under.without("base_url", "options")
    return merge(under, over, adding=ADDING)


def provider_of(model: str) -> str:
    """Whose key and address a model's name uses. Empty for a bare name of no known family."""
    provider, colon, _ = model.lower().partition(":")
    if colon:
        return provider.removesuffix("-chat").removesuffix("-responses")
    maker = "" if "/" in provider else rules_for(provider).provider
    return maker if maker in ("anthropic", "openai") else ""  # The others have open models too.


def _finished(settings: ConfigSettings, root: Path, remembered: list[str]) -> dict[str, Any]:
    def placed(path: str) -> str:
        return str(root / os.path.expanduser(path))  # noqa: PTH111 - Path's raises on ~typo.

    rules, journal, options = settings.permissions, settings.journal, settings.options
    return asdict(settings) | {
        "journal": placed(journal) if journal and "://" not in journal else journal,
        "options": replace(options, ca_file=options.ca_file and placed(options.ca_file)),
        "permissions": replace(
            rules, allow=(*rules.allow, *remembered), roots=tuple(map(placed, rules.roots))
        ),
    }
