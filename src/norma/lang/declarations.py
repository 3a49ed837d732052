"""Parsing what a program declares: types, grants and scripts.

- `(model ...)` takes `[id "claude-sonnet-5"]`, `[in 2]` and `[out 10]` in dollars a million tokens,
  `[ceiling 128000]` and `[think 0]`. It also takes `[cache 5min]` or `1h`, with `[cache-read p]`.
- `(kernel ...)`, `(filesystem ...)` and `(http ...)` take `[operation Type]...`. With none listed,
  any operation gives `Text`. A result of another type is read as JSON.
- `(human ...)` takes `[price $0]`, which is charged for each reply.

`(script name [site entry...]...)` gives each site a queue. An `ask` takes `(reply "json")`,
`(refusal "category")` or `(provider-error "message")`. A `call` takes `(result "text")` or
`(error "message")`. A `consult` takes `(answer "json")`, `(decline "reason")` or `(approve)`.
`(latency d)` may follow any entry, and `(out tokens)` a reply or a refusal.
"""

import re
from collections.abc import Collection
from typing import Any

from ..core.text import choices
from .forms import (
    count_of,
    distinct,
    head,
    labelled,
    literal_of,
    name_of,
    parts,
    token_of,
    upper_of,
)
from .problems import Problem, counted, syntax_error
from .reader import Form
from .shapes import BASIS, SCALARS, Constructor, Declared, ValueShape
from .syntax import Script, ScriptEntry
from .values import Dur, Grant, HumanGrant, ModelGrant, MoneyValue, ToolGrant

ENTRIES = {
    "ask": ("reply", "refusal", "provider-error"),
    "call": ("result", "error"),
    "consult": ("answer", "decline", "approve"),
}
_MAX_TYPE_DEPTH = 200
_KINDS = [kind for kinds in ENTRIES.values() for kind in kinds]
_WORDS = (*_KINDS, "latency", "out")
_MODEL_OPTIONS = ("id", "in", "out", "ceiling", "think", "cache", "cache-read")
_PRICE = re.compile(r"\$?(\d{1,12})(?:\.(\d{1,3}))?", re.ASCII)
_FOLDERS = re.compile(r".*[/\\](?=[^/\\]+:\d+:\d+$)")


class Types:
    """The types and constructors of one program."""

    def __init__(self) -> None:
        self.declared: dict[str, Declared] = {}
        self.constructors: dict[str, Constructor] = {}
        for declared in BASIS:
            self._add(declared)

    def _add(self, declared: Declared) -> None:
        self.declared[declared.name] = declared
        self.constructors.update({} if declared.record else declared.constructors)

    def declare(self, form: Form) -> Declared:
        """Add the type that a `record` or `datatype` form declares.

        Raises:
            Problem: The form is malformed, repeats a name, or uses a type that is not declared.
        """
        record = head(form) == "record"
        usage = "(record Name (field Type)...)" if record else "(datatype Name [Case field...]...)"
        _, heading, *body = parts(form, usage, 2)
        title, *parameters = (
            parts(heading, "(Name parameter...)", 2) if heading.kind == "list" else [heading]
        )
        name = upper_of(title, "the type's name")
        if name in self.declared or name in (*SCALARS, "List"):
            raise syntax_error(title.at, f"the type {name} is already defined")
        distinct(parameters, "parameter")
        names = tuple(name_of(parameter, "a type parameter") for parameter in parameters)
        declared = self.declared[name] = Declared(name, names, record=record)
        cases = (
            [[title, *body]]
            if record
            else [parts(c, "[Case field...]", 1) if c.kind == "list" else [c] for c in body]
        )
        constructors: dict[str, dict[str, ValueShape]] = {}
        for label, *fields in cases:
            case = upper_of(label, "a constructor")
            if case in constructors or (case in self.constructors and not record):
                raise syntax_error(label.at, f"the constructor {case} is already defined")
            shapes = labelled(fields, "field")
            constructors[case] = {field: self.shape(s, names) for field, s in shapes.items()}
        self._add(declared.define(constructors))
        return declared

    def shape(self, form: Form, parameters: Collection[str] = (), depth: int = 0) -> ValueShape:
        """Read a type as it is written, in which `parameters` may stand for types.

        Raises:
            Problem: The type is malformed, unknown or nested too deep.
        """
        if depth > _MAX_TYPE_DEPTH:
            raise syntax_error(form.at, f"this type nests over {_MAX_TYPE_DEPTH} deep")
        if form.kind == "name":
            if form.text not in parameters:
                raise Problem("type error", f"{form.text} is not a type parameter here", form.at)
            return ValueShape(form.text)
        title, *rest = parts(form, "a type", 2) if form.kind == "list" else [form]
        name, bound = upper_of(title, "a type"), None
        if (name, len(rest)) in (("Text", 1), ("List", 2)):
            bound = count_of(rest.pop())
        declared = self.declared.get(name)
        if declared is None and name not in (*SCALARS, "List"):
            hint = choices(name, [*SCALARS, "List", *self.declared])
            raise Problem("type error", f"no type {name} is declared yet: {hint}", title.at)
        wanted = len(declared.parameters) if declared else int(name == "List")
        if len(rest) != wanted:
            message = f"{name} takes {counted(wanted, 'type argument')}, not {len(rest)}"
            raise Problem("type error", message, form.at)
        args = tuple([self.shape(arg, parameters, depth + 1) for arg in rest])
        return ValueShape(name, args, bound, declared)

    def answer(self, form: Form) -> ValueShape:
        """Read the type of something that comes from outside, as a model's answer does.

        Raises:
            Problem: It is not a type, or it can hold Money or Dur.
        """
        if not (shape := self.shape(form)).askable:
            raise Problem(
                "type error", f"no answer can hold Money or Dur, as {shape} does", form.at
            )
        return shape


def grant(name: str, form: Form, types: Types) -> Grant:
    """Read the host of a `grant` form, such as `(model ...)`, as the grant called `name`.

    Raises:
        Problem: The kind of host is unknown, or an option is wrong.
    """
    usage = "(model ...), (human ...), (kernel ...), (filesystem ...) or (http ...)"
    _, *options = parts(form, usage, 1)
    match head(form):
        case "model":
            return _model(name, labelled(options, "option", _MODEL_OPTIONS))
        case "human":
            price = labelled(options, "option", ["price"]).get("price")
            return HumanGrant(name, literal_of(price, MoneyValue).units if price else 0)
        case "kernel" | "filesystem" | "http" as kind:
            results = labelled(options, "operation")
            if "fork" in results:
                raise syntax_error(form.at, "fork cannot be listed: kernels have it, and no others")
            return ToolGrant(name, kind, {op: types.answer(t) for op, t in results.items()})
    raise syntax_error(form.at, f"expected {usage}")


def _model(name: str, options: dict[str, Form]) -> ModelGrant:
    model = ModelGrant(name)
    for option, form in options.items():
        match option:
            case "id":
                model.id = literal_of(form, str)
            case "in":
                model.input = _price(form)
            case "out":
                model.output = _price(form)
            case "ceiling":
                model.ceiling = count_of(form)
            case "think":
                model.think = count_of(form)
            case "cache":
                if form.value not in (Dur(300_000), Dur(3_600_000)):
                    raise syntax_error(form.at, "a cache lives for 5min or 1h")
                model.cache = form.value.units
    read = options.get("cache-read")
    if read and model.cache is None:
        raise syntax_error(read.at, "cache-read needs [cache 5min] or [cache 1h]")
    model.cache_read = _price(read) if read else model.input // 10
    return model


def _price(form: Form) -> int:
    if not (match := _PRICE.fullmatch(form.text)):
        raise syntax_error(form.at, "expected dollars a million tokens, with up to three decimals")
    return int(match[1] + (match[2] or "").ljust(3, "0"))


def script(queues: list[Form]) -> Script:
    """Read the `[site entry...]` queues of a `script` form. A repeated site's entries add up.

    Raises:
        Problem: A queue or an entry is malformed.
    """
    sites: Script = {}
    for queue in queues:
        site, *forms = parts(queue, "[site entry...]", 1)
        entries: list[ScriptEntry] = []
        for form in forms:
            _add_entry(form, entries)
        sites.setdefault(without_folders(token_of(site, "a site")), []).extend(entries)
    return sites


def without_folders(site: str) -> str:
    """Drop the folders from a default site, so that it is the same from any working folder."""
    return _FOLDERS.sub("", site, count=1) if site[-1:].isdigit() else site


def _add_entry(form: Form, entries: list[ScriptEntry]) -> None:
    kind = head(form)
    if kind not in _WORDS:
        raise syntax_error(form.at, f"expected a script entry: {choices(kind, _WORDS)}")
    if kind == "approve":
        parts(form, "(approve)", 1, 1)
        entries.append(ScriptEntry(kind))
        return
    operand: Any = parts(form, f"({kind} ...), with one operand", 2, 2)[1]
    if kind in _KINDS:
        entries.append(ScriptEntry(kind, literal_of(operand, str)))
    elif not entries:
        raise syntax_error(form.at, f"({kind} ...) must follow the entry that it describes")
    elif kind == "latency":
        entries[-1].latency = literal_of(operand, Dur).units
    elif entries[-1].kind in ("reply", "refusal"):
        entries[-1].out = count_of(operand)
    else:
        raise syntax_error(form.at, "(out ...) goes only with a reply or a refusal")
