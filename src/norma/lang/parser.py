"""Forms to expressions, with each name resolved to its binding.

- `(define f (x...) e)` is a function, which may call later ones. `(val x e)` is a value, which may
  not.
- `(datatype T [Case (field Type)...]...)` and `(record R (field Type)...)` declare types. `(T a)`
  as the name gives one a parameter.
- `(Case e...)` builds a value, `(R [field e]...)` builds a record, and `(. r field)` reads a field.
- `(use file)` loads a file, once, into the same namespace.
- `if`, `and`, `or`, `let*`, `begin` and `lambda` are as in Scheme, but `and` and `or` take two
  operands.
- `(case e [pattern e]...)` takes the patterns `_`, `'()`, `(cons x rest)`, `Case` and
  `(Case x...)`.
- `(ask model Type messages 'site)`, `(call tool operation e...)` and
  `(consult person Type prompt [propose e] 'site)` make requests. The proposal is optional. A site
  defaults to `file:line:column`, and a call's is `grant/operation`.
- `(fail e)` raises a failure, and `(catch e x handler)` handles one. `(fail 'x)` raises
  `(Raised 'x)`.
- `(budget ([cost c] [time t]) e)` sets limits.
- `(workflow ([name e]...) body)` and `(par a b)` run steps at once.

Evaluation is strict and left to right, and tail calls take no space. It may take 20 million steps,
of which a call takes two. One step of a workflow may have 3 million calls in progress, and 1,000
ever tighter cost limits may be open at once. A text may have 100 million characters, and a list
that is built in one go 10 million items.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Protocol

from ..core.text import choices
from . import syntax as s
from .declarations import Types, without_folders
from .forms import (
    RESERVED,
    TOP_LEVEL,
    distinct,
    exactly,
    head,
    labelled,
    literal_of,
    name_of,
    parts,
    variable_name,
)
from .problems import Place, Problem, counted, syntax_error
from .reader import Form
from .shapes import FAILURE, PAIR, AnswerType, Constructor, Declared
from .syntax import next_id
from .values import Sym


class Names(Protocol):
    """The top level, as one form sees it."""

    def find(self, name: str) -> s.Global | None:
        """Return the top-level form of this name, or None if there is none."""

    def known(self) -> Iterable[str]:
        """List the names to suggest in place of one that is not defined."""

    def comes_later(self, declared: Declared) -> bool:
        """Whether a type is declared further down than this form."""


class Parser:
    """Parses the expressions of one top-level form."""

    def __init__(self, names: Names, types: Types) -> None:
        self._names, self._types = names, types
        self._locals: dict[str, list[s.Local]] = {}
        self._used: list[s.Binding] = []

    @property
    def needs(self) -> tuple[s.Global, ...]:
        """The top-level forms named in all that was parsed so far, each once."""
        return tuple(b for b in dict.fromkeys(self._used) if isinstance(b, s.Global))

    def expression(self, form: Form) -> s.Expression:
        """Parse one expression. An unknown name or type becomes an `IllTyped` node.

        Raises:
            Problem: The form has a syntax error.
        """
        if form.kind == "literal":
            return s.Constant(form.at, form.value)
        if form.kind == "name":
            return self._variable(form)
        if form.kind == "upper":
            return self._construct(form, form.text, [])
        first, *rest = parts(form, "an expression: the empty list is written '()", 1)
        if first.kind == "upper":
            return self._construct(form, first.text, rest)
        if (special := _SPECIAL.get(first.text)) and (
            first.text in RESERVED or self._find(first.text) is None
        ):
            try:
                return special(self, form)
            except Problem as problem:
                if problem.kind != "type error":
                    raise
                return s.IllTyped(problem.at or form.at, problem.message)
        return s.Apply(form.at, self.expression(first), [self.expression(item) for item in rest])

    def _find(self, name: str) -> s.Binding | None:
        return local[-1] if (local := self._locals.get(name)) else self._names.find(name)

    def _variable(self, form: Form) -> s.Expression:
        name = form.text
        if name in RESERVED:
            where = "belongs at the top level" if name in TOP_LEVEL else "is not a value"
            raise syntax_error(form.at, f"{name} {where}")
        if (binding := self._find(name)) is None:
            visible = chain(filter(self._locals.get, self._locals), self._names.known())
            return s.IllTyped(form.at, f"{name} is not defined{_hint(name, visible)}")
        self._used.append(binding)
        return s.Variable(form.at, binding)

    def _bind(self, forms: list[Form], what: str) -> list[s.Local]:
        binders = [s.Local("_" if f.text == "_" else variable_name(f), next_id()) for f in forms]
        distinct(forms, what)
        for binder in binders:
            self._locals.setdefault(binder.name, []).append(binder)
        return binders

    def _unbind(self, binders: Iterable[s.Local]) -> None:
        for binder in binders:
            self._locals[binder.name].pop()

    def function(self, at: Place, parameters: list[Form], body: Form) -> s.Lambda:
        """Parse a function's parameters and body, and note the bindings that are free in it."""
        first_inner, mark = next_id(), len(self._used)
        binders = self._bind(parameters, "parameter")
        inner = self.expression(body)
        self._unbind(binders)
        free = [
            binding
            for binding in dict.fromkeys(self._used[mark:])
            if isinstance(binding, s.Global) or binding.id < first_inner
        ]
        self._used[mark:] = free
        return s.Lambda(at, binders, inner, tuple(free))

    def _construct(self, form: Form, name: str, operands: list[Form]) -> s.Expression:
        constructor, declared = self._types.constructors.get(name), self._types.declared.get(name)
        if declared and declared.record and form.kind == "list":
            record = declared.constructors[name]
            if constructor is None or {head(item) for item in operands} == record.fields.keys():
                return self._record(form, record, operands)
        fields = [self.expression(operand) for operand in operands]
        if constructor is None:
            return s.IllTyped(form.at, self._no_constructor(name))
        if len(fields) != len(constructor.fields):
            return s.IllTyped(form.at, _wrong_count(constructor, len(fields)))
        return s.Construct(form.at, constructor, dict(zip(constructor.fields, fields, strict=True)))

    def _record(self, form: Form, record: Constructor, operands: list[Form]) -> s.Expression:
        usage = f"({' '.join([record.name, *(f'[{field} ...]' for field in record.fields)])})"
        if self._names.comes_later(record.of):
            raise syntax_error(form.at, f"declare the record {record.name} before building one")
        if not all(head(operand) and len(operand.value) == 2 for operand in operands):
            return s.IllTyped(form.at, f"a record names its fields: {usage}")
        fields = {name: self.expression(f) for name, f in labelled(operands, "field").items()}
        if fields.keys() != record.fields.keys():
            return s.IllTyped(form.at, f"these are not the fields of {usage}")
        return s.Construct(form.at, record, fields)

    def _no_constructor(self, name: str) -> str:
        if (declared := self._types.declared.get(name)) and declared.record:
            return f"{name} is a record: build it with ({name} [field ...]), read it with (. r f)"
        return f"there is no constructor {name}{_hint(name, self._types.constructors)}"

    def _select(self, form: Form) -> s.Expression:
        _, record, field = exactly(form, "(. record field)")
        return s.Select(form.at, self.expression(record), name_of(field, "a field"))

    def _if(self, form: Form) -> s.Expression:
        _, test, then, otherwise = exactly(form, "(if test then else)")
        return s.If(form.at, *[self.expression(part) for part in (test, then, otherwise)])

    def _logic(self, form: Form) -> s.Expression:
        word, left, right = exactly(form, f"({head(form)} exp exp)")
        return s.Logic(form.at, self.expression(left), self.expression(right), word.text == "or")

    def _let(self, form: Form) -> s.Expression:
        _, pairs, body = exactly(form, "(let* bindings body)")
        bindings = []
        for pair in parts(pairs, "([name exp]...)"):
            name, value = exactly(pair, "[name exp]")
            bound = self.expression(value)
            bindings.append((self._bind([name], "name")[0], bound))
        inner = self.expression(body)
        self._unbind(binder for binder, _ in bindings)
        return s.Let(form.at, bindings, inner)

    def _begin(self, form: Form) -> s.Expression:
        *first, last = [self.expression(f) for f in form.value[1:]] or [s.Constant(form.at, False)]
        return s.Let(form.at, [(s.Local("_", next_id()), item) for item in first], last)

    def _lambda(self, form: Form) -> s.Expression:
        _, parameters, body = exactly(form, "(lambda parameters body)")
        return self.function(form.at, parts(parameters, "(parameter...)"), body)

    def _case(self, form: Form) -> s.Expression:
        _, subject, *forms = parts(form, "(case exp [pattern exp]...)", 2)
        case, fault = s.Case(form.at, self.expression(subject), []), None
        for branch in forms:
            shape, body = exactly(branch, "[pattern exp]")
            pattern = self.pattern(shape)
            inner = self.expression(body)
            if isinstance(pattern, s.IllTyped):
                fault = fault or pattern
            else:
                self._unbind(pattern.binders)
                case.branches.append((pattern, inner))
        return fault or case

    def pattern(self, form: Form) -> s.Pattern | s.IllTyped:
        """Parse a pattern, and bring its variables into scope."""
        if form.text == "_":
            return s.Pattern(form.at, "_")
        if form.value == ():
            return s.Pattern(form.at, "'()")
        first, *rest = form.value if form.kind == "list" and form.value else [form]
        pair = first.text == "cons" and len(rest) == 2
        if not (pair or first.kind == "upper") or any(item.kind != "name" for item in rest):
            raise syntax_error(
                form.at,
                "a pattern is _, '(), (cons x rest), Case or (Case x...), with only names inside",
            )
        binders = self._bind(rest, "pattern variable")
        if pair:
            return s.Pattern(form.at, "cons", binders)
        constructor = self._types.constructors.get(first.text)
        if constructor and len(binders) == len(constructor.fields):
            return s.Pattern(form.at, constructor, binders)
        self._unbind(binders)
        if constructor is None:
            return s.IllTyped(form.at, self._no_constructor(first.text))
        return s.IllTyped(form.at, _wrong_count(constructor, len(binders)))

    def _ask(self, form: Form) -> s.Expression:
        _, model, shape, context, *site = parts(form, "(ask model Type context 'site)", 4, 5)
        asked, messages, name = self.expression(model), self.expression(context), _site(form, site)
        return s.Ask(form.at, asked, AnswerType(self._types.answer(shape)), messages, name)

    def _call(self, form: Form) -> s.Expression:
        _, tool, operation, *rest = parts(form, "(call tool operation argument...)", 3)
        called, name = self.expression(tool), name_of(operation, "an operation")
        if name == "fork" and rest:
            return s.IllTyped(form.at, "fork takes no arguments")
        return s.CallNode(form.at, called, name, [self.expression(item) for item in rest])

    def _consult(self, form: Form) -> s.Expression:
        usage = "(consult person Type prompt [propose exp] 'site)"
        _, person, shape, prompt, *rest = parts(form, usage, 4, 6)
        asked, question, proposal = self.expression(person), self.expression(prompt), None
        if rest and head(rest[0]) == "propose":
            proposal = self.expression(exactly(rest.pop(0), "[propose exp]")[1])
        if len(rest) > 1:
            raise syntax_error(form.at, f"expected {usage}")
        site = _site(form, rest)
        return s.Consult(form.at, asked, self._types.answer(shape), question, proposal, site)

    def _from_json(self, form: Form) -> s.Expression:
        _, shape, text = exactly(form, "(from-json Type text)")
        return s.FromJson(form.at, self._types.answer(shape), self.expression(text))

    def _fail(self, form: Form) -> s.Expression:
        failure = self.expression(exactly(form, "(fail failure)")[1])
        if isinstance(failure, s.Constant) and type(failure.value) is Sym:
            failure = s.Construct(failure.at, FAILURE.constructors["Raised"], {"reason": failure})
        return s.Fail(form.at, failure)

    def _catch(self, form: Form) -> s.Expression:
        _, body, name, handler = exactly(form, "(catch exp name handler)")
        tried = self.expression(body)
        binders = self._bind([name], "name")
        caught = self.expression(handler)
        self._unbind(binders)
        return s.Catch(form.at, tried, binders[0], caught)

    def _budget(self, form: Form) -> s.Expression:
        _, pairs, body = exactly(form, "(budget limits body)")
        given = labelled(parts(pairs, "([cost exp] [time exp])"), "limit", ("cost", "time"))
        limits = {name: self.expression(limit) for name, limit in given.items()}
        return s.Limit(form.at, limits.get("cost"), limits.get("time"), self.expression(body))

    def _workflow(self, form: Form) -> s.Expression:
        _, listed, body = exactly(form, "(workflow steps body)")
        pairs = [exactly(pair, "[name exp]") for pair in parts(listed, "([name exp]...)")]
        binders = self._bind([name for name, _ in pairs], "step")
        positions: dict[s.Binding, int] = {binder: n for n, binder in enumerate(binders)}
        steps = []
        for binder, (_, value) in zip(binders, pairs, strict=True):
            code = self.function(value.at, [], value)
            after = tuple([positions[binding] for binding in code.free if binding in positions])
            code.parameters = [binders[position] for position in after]
            steps.append(s.StepNode(binder, code, after))
        mark = len(self._used)
        inner = self.expression(body)
        self._unbind(binders)
        read = sorted({positions[each] for each in self._used[mark:] if each in positions})
        return s.WorkflowNode(form.at, steps, _ordered(steps), inner, read)

    def _par(self, form: Form) -> s.Expression:
        _, left, right = exactly(form, "(par exp exp)")
        steps = [
            s.StepNode(s.Local("fst", next_id()), self.function(left.at, [], left), ()),
            s.StepNode(s.Local("snd", next_id()), self.function(right.at, [], right), ()),
        ]
        pair = s.Construct(form.at, PAIR.constructors["Pair"], {})
        pair.fields.update({step.binder.name: s.Variable(form.at, step.binder) for step in steps})
        return s.WorkflowNode(form.at, steps, [0, 1], pair, [0, 1])


_SPECIAL: dict[str, Callable[[Parser, Form], s.Expression]] = {
    ".": Parser._select,
    "if": Parser._if,
    "and": Parser._logic,
    "or": Parser._logic,
    "let*": Parser._let,
    "begin": Parser._begin,
    "lambda": Parser._lambda,
    "case": Parser._case,
    "ask": Parser._ask,
    "call": Parser._call,
    "consult": Parser._consult,
    "from-json": Parser._from_json,
    "fail": Parser._fail,
    "catch": Parser._catch,
    "budget": Parser._budget,
    "workflow": Parser._workflow,
    "par": Parser._par,
}


def _site(form: Form, given: list[Form]) -> str:
    return without_folders(literal_of(given[0], Sym).name if given else str(form.at))


def _wrong_count(constructor: Constructor, given: int) -> str:
    return f"{constructor.name} has {counted(len(constructor.fields), 'field')}, not {given}"


_APART = "take a list apart with (case xs ['() ...] [(cons x rest) ...])"
_FROM_SCHEME = {
    "let": "use let*, or define for a loop",
    "letrec": "use define, at the top level",
    "cond": "use if, or case",
    **dict.fromkeys(("car", "cdr", "null?", "pair?", "empty?"), _APART),
}


def _hint(name: str, known: Iterable[str]) -> str:
    if name in _FROM_SCHEME:
        return f": {_FROM_SCHEME[name]}"
    if re.match(r"[-+$]*\.?\d", name):
        return ": numbers are whole, money is like $0.25, and a duration is like 90s or 2min"
    nearest = choices(name, islice(known, 500))
    return f": {nearest}" if nearest.endswith("?") else ""


def _ordered(steps: list[s.StepNode]) -> list[int]:
    if all(earlier < position for position, step in enumerate(steps) for earlier in step.after):
        return list(range(len(steps)))
    from graphlib import CycleError, TopologicalSorter

    try:
        return list(TopologicalSorter(dict(enumerate(step.after for step in steps))).static_order())
    except CycleError as error:
        cycle = [steps[position] for position in reversed(error.args[1])]
        names = " needs ".join(step.binder.name for step in cycle[:10])
        raise syntax_error(cycle[0].code.at, f"these steps wait for each other: {names}") from None
