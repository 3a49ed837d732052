"""The type and effect of each expression.

The types are `Text`, `Num`, `Bool`, `Sym`, `Money`, `Dur`, `(List t)` and those declared. Built in
are `(Option a)`, `(Pair a b)`, `Message` with `role` and `content`, `Role` with `System`, `User`,
`Assistant` and `Tool`, `Resources` with `cost` and `time`, and `Failure`. An answer can hold no
money, duration, function or grant, and its type may have 50,000 parts when written out in full.

The effects are `ask m`, `call k`, `consult h` and `observe`. Each grant has a type of its own.
Forks of a kernel that share a list, or the arms of an `if`, count as one tool. With `--no-check`, a
value of the wrong type is a checked error where it is used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import assert_never

from . import syntax as s
from .constraints import Constraint, Scheme, expect, generalise, mismatch
from .primitives import PRIMITIVES
from .problems import Place, Problem, counted
from .shapes import FAILURE, MESSAGE, Constructor, Declared
from .types import (
    BOOL,
    DUR,
    MAX_WORK,
    MONEY,
    NUM,
    SYM,
    TEXT,
    Con,
    Copier,
    Effect,
    Term,
    TooLarge,
    Var,
    find,
    include,
    of_shape,
    unify,
)
from .values import Dur, MoneyValue, Sym

_LITERALS = {int: NUM, bool: BOOL, str: TEXT, Sym: SYM, MoneyValue: MONEY, Dur: DUR}
FAILURE_TYPE = Con("Failure", of=FAILURE)
_CONTEXT = Con("List", Con("Message", of=MESSAGE))


class Inference:
    """Infers one group of top-level forms, or one test."""

    def __init__(self, lookup: Callable[[s.Global], Term | Scheme]) -> None:
        self.level = 1
        self.constraints: list[Constraint] = []
        self.warnings: list[Problem] = []
        self.workflows: list[list[tuple[s.StepNode, Effect]]] = []
        self.effect: Term = Effect(1)
        self._lookup = lookup
        self._locals: dict[s.Local, Term | Scheme] = {}
        self._used: list[tuple[s.Binding, Term]] = []
        self._work = 0

    def fresh(self) -> Term:
        """Make a new type variable at the current level."""
        return Var(self.level)

    def check(self, node: s.Expression, expected: Term, message: str) -> None:
        """Infer an expression's type, and raise a type error with `message` unless it fits."""
        expect(expected, self.infer(node), node.at, message)

    def _require(self, kind: str, at: Place, *terms: Term, label: str = "") -> None:
        self.constraints.append(Constraint(kind, list(terms), at, label))

    def infer(self, node: s.Expression) -> Term:
        """Return an expression's type, and add its effects and constraints to those so far.

        Raises:
            Problem: The expression is ill-typed.
            TooLarge: Its types grow past the limit on work.
        """
        match node:
            case s.Constant():
                return _LITERALS.get(type(node.value)) or Con("List", self.fresh())
            case s.Variable():
                return self._variable(node)
            case s.Apply():
                return self._apply(node)
            case s.IllTyped():
                raise Problem("type error", node.message, node.at)
            case s.Construct():
                whole, fields = self._constructor(node.constructor)
                for name, field in node.fields.items():
                    what = f"the field {name} of {node.constructor.name} has the wrong type"
                    self.check(field, fields[name], what)
                return whole
            case s.Select():
                record, result = self.infer(node.record), self.fresh()
                self._require("field", node.at, record, result, label=node.name)
                return result
            case s.If():
                self.check(node.test, BOOL, "the test of an if must be a Bool")
                result = self.infer(node.then)
                self.check(node.otherwise, result, "the arms of this if differ in type")
                return result
            case s.Logic():
                for operand in (node.left, node.right):
                    self.check(operand, BOOL, "the operands of and and or must be Bools")
                return BOOL
            case s.Let():
                for binder, value in node.bindings:
                    self._let(binder, value)
                return self.infer(node.body)
            case s.Lambda():
                return self.function(node, self.signature(node))
            case s.Case():
                return self._case(node)
            case s.Ask() | s.CallNode() | s.Consult():
                return self._request(node)
            case s.FromJson():
                self.check(node.text, TEXT, "from-json reads a Text")
                return of_shape(node.shape, {})
            case s.Fail():
                self.check(node.failure, FAILURE_TYPE, "fail takes a Failure, or a literal symbol")
                return self.fresh()
            case s.Catch():
                result = self.infer(node.body)
                message = "the handler differs in type from what it guards"
                expect(result, self.handler(node), node.handler.at, message)
                return result
            case s.Limit():
                for limit, kind in ((node.cost, MONEY), (node.time, DUR)):
                    if limit is not None:
                        self.check(limit, kind, "a cost is Money, and a time is a Dur")
                return self.infer(node.body)
            case s.WorkflowNode():
                return self._workflow(node)
            case _:
                assert_never(node)

    def handler(self, node: s.Catch) -> Term:
        """Infer the type of a `catch` form's handler, whose variable is a Failure."""
        self._locals[node.binder] = FAILURE_TYPE
        return self.infer(node.handler)

    def _variable(self, node: s.Variable) -> Term:
        binding = node.binding
        known = self._locals[binding] if isinstance(binding, s.Local) else self._lookup(binding)
        term = self.instance(known, node.at) if isinstance(known, Scheme) else known
        # What a definition is generic in, it does not hold: `(spawn k)` has no fork until called.
        held = known.type if isinstance(known, Scheme) and isinstance(binding, s.Global) else term
        self._used.append((binding, held))
        return term

    def instance(self, scheme: Scheme, at: Place) -> Term:
        """Copy a scheme's type for the use at `at`, and take on its constraints.

        Raises:
            TooLarge: This copy, or all of them together, pass the limit on work.
        """
        copy = Copier(scheme.level, self.level)
        for constraint in scheme.constraints:
            self._require(
                constraint.kind, at, *map(copy.of, constraint.terms), label=constraint.label
            )
        term = copy.of(scheme.type)
        self._work += len(copy.copies) + len(scheme.constraints)
        if self._work > MAX_WORK or len(copy.copies) > MAX_WORK // 100:
            raise TooLarge
        return term

    def _let(self, binder: s.Local, value: s.Expression) -> None:
        if binder.name == "_":
            self.infer(value)
            if isinstance(value, s.Consult):
                self.warnings.append(Problem("warning", "this answer is dropped", value.at))
            return
        outer, self.constraints = self.constraints, []
        self.level += 1
        term = self.infer(value)
        self.level -= 1
        runs = not isinstance(value, s.Lambda | s.Variable)
        own, passed = generalise([term], self.constraints, self.level, runs=runs)
        outer += passed
        self.constraints, self._locals[binder] = outer, Scheme(self.level, term, own)

    def signature(self, node: s.Lambda) -> Con:
        """Make a type for a function of which only the number of parameters is known."""
        return Con("->", *[self.fresh() for _ in node.parameters], self.fresh(), Effect(self.level))

    def function(self, node: s.Lambda, signature: Con) -> Con:
        """Check a function's body against `signature`, which this fills in and returns."""
        *parameters, result, effect = signature.args
        self._locals.update(zip(node.parameters, parameters, strict=True))
        outer, self.effect = self.effect, effect
        message = "this function is used as if it gave another type"
        expect(result, self.infer(node.body), node.body.at, message)
        self.effect = outer
        return signature

    def _apply(self, node: s.Apply) -> Term:
        count, function = len(node.arguments), node.function
        named = function.binding if isinstance(function, s.Variable) else None
        name = named.name if named else "this function"
        callee = find(self.infer(function))
        if isinstance(named, s.Global) and named.kind == "primitive" and not _fixed(named):
            _, parameter, result = self.constraints.pop().terms
            callee = Con("->", *[parameter] * count, result, Effect(self.level))
        elif isinstance(callee, Var):
            arrow = Con("->", *[self.fresh() for _ in range(count + 1)], Effect(self.level))
            unify(callee, callee := arrow)
        if callee.name != "->":
            raise mismatch(function.at, "only a function can be called", "a function", callee)
        *parameters, result, effect = callee.args
        if len(parameters) != count:
            wanted = counted(len(parameters), "argument")
            message = f"{name} takes {wanted}, not {count}"
            raise Problem("type error", message, node.at, expected=wanted, found=str(count))
        for position, argument in enumerate(node.arguments):
            message = f"argument {position + 1} of {name} has the wrong type"
            self.check(argument, parameters[position], message)
        if named is None or not _is_primitive(named) or named.name == "remaining":
            include(self.effect, effect)
        return result

    def _constructor(self, constructor: Constructor) -> tuple[Con, dict[str, Term]]:
        declared = constructor.of
        arguments: dict[str, Term] = {name: self.fresh() for name in declared.parameters}
        fields = {name: of_shape(shape, arguments) for name, shape in constructor.fields.items()}
        return Con(declared.name, *arguments.values(), of=declared), fields

    def pattern(self, pattern: s.Pattern | s.IllTyped, subject: Term) -> None:
        """Check a pattern against the type of its subject, and give its variables their types."""
        if isinstance(pattern, s.IllTyped):
            self.infer(pattern)
        elif pattern.head != "_":
            if isinstance(pattern.head, Constructor):
                whole, fields = self._constructor(pattern.head)
                parts = list(fields.values())
            else:
                whole = Con("List", item := self.fresh())
                parts = [item, whole]
            expect(subject, whole, pattern.at, "this pattern is for another type")
            self._locals.update(zip(pattern.binders, parts, strict=False))

    def _case(self, node: s.Case) -> Term:
        subject, result = self.infer(node.subject), self.fresh()
        for pattern, body in node.branches:
            self.pattern(pattern, subject)
            self.check(body, result, "the branches of this case differ in type")
        heads = {pattern.head for pattern, _ in node.branches}
        if "_" not in heads:
            of = next((head.of for head in heads if isinstance(head, Constructor)), None)
            cases = of.constructors if isinstance(of, Declared) else {"'()": "'()", "cons": "cons"}
            if missing := [name for name, head in cases.items() if head not in heads]:
                message = (
                    f"this case has no branch for {', '.join(missing) if heads else 'anything'}"
                )
                self.warnings.append(Problem("warning", message, node.at))
        return result

    def _request(self, node: s.Ask | s.CallNode | s.Consult) -> Term:
        grant = self.fresh()
        if isinstance(node, s.Ask):
            self.check(node.model, Con("model", grant), "ask needs a model")
            self.check(node.context, _CONTEXT, "the context of an ask is a list of messages")
            include(self.effect, Con("ask", grant))
            return of_shape(node.answer.shape, {})
        if isinstance(node, s.Consult):
            self.check(node.person, Con("person", grant), "consult needs a person")
            self.check(node.prompt, TEXT, "the prompt of a consult is a Text")
            result = of_shape(node.shape, {})
            if node.proposal is not None:
                self.check(node.proposal, result, "the proposal is not of the type asked for")
            include(self.effect, Con("consult", grant))
            return result
        self.check(node.tool, Con("tool", grant, identity := self.fresh()), "call needs a tool")
        for argument in node.arguments:
            self._require("showable", argument.at, self.infer(argument))
        include(self.effect, Con("call", grant, identity))
        if node.operation == "fork":
            self._require("forks", node.at, grant, label="fork")
            return Con("tool", grant, Var(self.level, forked=True))
        self._require("offers", node.at, grant, result := self.fresh(), label=node.operation)
        return result

    def _workflow(self, node: s.WorkflowNode) -> Term:
        outer, footprints, effects = self.effect, [], []
        for position in node.order:
            step, mark = node.steps[position], len(self._used)
            self.effect = effect = Effect(self.level)
            self._locals[step.binder] = self.infer(step.code.body)
            free = set(step.code.free)
            self._used[mark:] = used = [use for use in self._used[mark:] if use[0] in free]
            held = [term for binding, term in used if _may_hold_a_tool(binding, term)]
            if held or effect.items:
                footprints.append(Con("step", effect, *held))
                include(outer, effect)
            effects.append((step, effect))
        self.effect = outer
        self.workflows.append(effects)
        if len(footprints) > 1:
            self._require("disjoint", node.at, *footprints)
        return self.infer(node.body)


def _fixed(primitive: s.Global) -> bool:
    return PRIMITIVES[primitive.name].arity is not None


def _may_hold_a_tool(binding: s.Binding, term: Term) -> bool:
    term = find(term)
    return not _is_primitive(binding) and (isinstance(term, Var) or bool(term.args))


def _is_primitive(binding: s.Binding) -> bool:
    return isinstance(binding, s.Global) and binding.kind == "primitive"
