"""The most that one call of a function can cost, worked out without running it.

The program is evaluated over what can be known beforehand: constants, functions, grants, and an
upper bound on the text inside any other value. Every `ask` counts at its reservation.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, assert_never

from . import pricing
from . import syntax as s
from .primitives import PRIMITIVES
from .problems import Problem
from .shapes import MESSAGE, ROLE, AnswerType, ValueShape
from .values import Amount, Grant, HumanGrant, ModelGrant, MoneyValue, Sym, size

_FUEL = 50_000
_UNROLLED = 40
_COMPUTED = ("+", "-", "*", "/", "=", "<", ">", "<=", ">=", "not")
_NO_LARGER = (
    "cons",
    "list",
    "append",
    "drop",
    "last-n",
    "take",
    "reverse",
    "concat",
    "string-append",
    "substring",
    "string-truncate",
    "string-trim",
    "println",
    "%message",
)


class _Sized(NamedTuple):
    """A value whose text, with the framing of any messages, has at most so many bytes."""

    bytes: float


class _Closure(NamedTuple):
    code: s.Lambda
    captured: tuple[Any, ...]


_UNKNOWN = _Sized(math.inf)
_Known = dict[s.Local, Any]
KnownCosts = dict[object, tuple[Any, float]]
"""The value and cost of each `val` and call that has been worked out, in any of one program."""


class _GaveUp(Exception):
    pass


def worst_case(target: s.Global, settled: KnownCosts) -> float:
    """Bound the cost of one call, or of a `val`, in micro-dollars, whatever the arguments.

    It is infinite where no bound was found. `settled` keeps results from one call to the next.
    """
    estimate = _Estimate(settled)
    try:
        if isinstance(target.body, s.Lambda):
            estimate.apply(estimate.of_global(target), [_UNKNOWN] * len(target.body.parameters))
        elif target.body is not None:
            estimate.value(target.body, {})
    except (_GaveUp, RecursionError, Problem):
        return math.inf
    return estimate.cost


def _bytes(value: Any) -> float:
    if isinstance(value, _Sized):
        return value.bytes
    return 0 if isinstance(value, int | Amount | Sym) else math.inf


def _locals(code: s.Lambda) -> list[s.Local]:
    return [b for b in code.free if isinstance(b, s.Local) and b not in code.parameters]


def _of_shape(shape: ValueShape) -> _Sized:
    return _Sized(AnswerType(shape).longest if shape.name != "Text" else shape.bound or math.inf)


class _Estimate:
    def __init__(self, settled: KnownCosts) -> None:
        self.cost: float = 0
        self._settled = settled
        self._fuel = _FUEL
        self._active: list[tuple[_Closure, list[Any]]] = []
        self._looping: set[int] = set()
        """The active calls that were met again, with nothing new known."""

    def of_global(self, target: s.Global) -> Any:
        if target.body is None:
            return target.grant or target
        if target not in self._settled:
            before = self.cost
            self._settled[target] = self.value(target.body, {}), 0
            self.cost = before  # A val was paid for when the program started.
        return self._settled[target][0]

    def value(self, node: s.Expression, known: _Known) -> Any:
        self._fuel -= 1
        if self._fuel < 0:
            raise _GaveUp
        match node:
            case s.Constant(value=value):
                return _Sized(size(value or "")) if type(value) in (str, tuple) else value
            case s.Variable(binding=binding):
                return known[binding] if isinstance(binding, s.Local) else self.of_global(binding)
            case s.Lambda():
                return _Closure(node, tuple(known[local] for local in _locals(node)))
            case s.Apply():
                function = self.value(node.function, known)
                return self.apply(function, [self.value(item, known) for item in node.arguments])
            case s.Construct():
                total = sum(_bytes(self.value(field, known)) for field in node.fields.values())
                role = len(node.constructor.name) if node.constructor.of is ROLE else 0
                return _Sized(total + role + 4 * (node.constructor.of is MESSAGE))
            case s.Select():
                return _Sized(_bytes(self.value(node.record, known)))
            case s.If():
                return self._choose(self.value(node.test, known), node.then, node.otherwise, known)
            case s.Logic():
                return self._choose(self.value(node.left, known), *node.arms, known)
            case s.Let():
                for binder, bound in node.bindings:
                    known[binder] = self.value(bound, known)
                return self.value(node.body, known)
            case s.WorkflowNode():
                for step in (node.steps[position] for position in node.order):
                    known[step.binder] = self.value(step.code.body, known)
                return self.value(node.body, known)
            case s.Case():
                part = _Sized(_bytes(self.value(node.subject, known)))
                known.update({b: part for pattern, _ in node.branches for b in pattern.binders})
                return self._either([body for _, body in node.branches], known)
            case s.Catch():
                known[node.binder] = _UNKNOWN
                return _join([self.value(node.body, known), self.value(node.handler, known)])
            case s.Fail():
                self.value(node.failure, known)
                return _Sized(0)
            case s.Limit():
                return self._limit(node, known)
            case s.Ask() | s.CallNode() | s.Consult():
                return self._request(node, known)
            case s.FromJson():
                self.value(node.text, known)
                return _of_shape(node.shape)
            case s.IllTyped():
                raise _GaveUp
            case _:
                assert_never(node)

    def _choose(self, test: Any, then: s.Expression, otherwise: s.Expression, known: _Known) -> Any:
        if isinstance(test, bool):
            return self.value(then if test else otherwise, known)
        return self._either([then, otherwise], known)

    def _either(self, arms: list[s.Expression], known: _Known) -> Any:
        before = most = self.cost
        values = []
        for arm in arms:
            self.cost = before
            values.append(self.value(arm, known))
            most = max(most, self.cost)
        self.cost = most
        return _join(values)

    def _limit(self, node: s.Limit, known: _Known) -> Any:
        cap, _ = [limit and self.value(limit, known) for limit in (node.cost, node.time)]
        before, depth = self.cost, len(self._active)
        try:
            value = self.value(node.body, known)
        except (_GaveUp, RecursionError):
            self.cost, value, self._fuel = math.inf, _UNKNOWN, max(self._fuel, 0) + 50
            del self._active[depth:]
        if isinstance(cap, MoneyValue):
            self.cost = min(self.cost, before + max(0, cap.units))
        return value

    def _request(self, node: s.Ask | s.CallNode | s.Consult, known: _Known) -> Any:
        if isinstance(node, s.Ask):
            model, context = self.value(node.model, known), _bytes(self.value(node.context, known))
            if isinstance(model, ModelGrant) and context < math.inf:
                tokens = pricing.input_tokens(int(context), node.answer)
                limit = pricing.output_limit(model, node.answer)
                self.cost += pricing.reservation(model, tokens, limit)
            else:
                self.cost = math.inf
            return _of_shape(node.answer.shape)
        if isinstance(node, s.Consult):
            person = self.value(node.person, known)
            for operand in filter(None, (node.prompt, node.proposal)):
                self.value(operand, known)
            self.cost += person.price if isinstance(person, HumanGrant) else math.inf
            return _of_shape(node.shape)
        tool, *_ = [self.value(operand, known) for operand in (node.tool, *node.arguments)]
        shape = getattr(tool, "operations", {}).get(node.operation)
        return _UNKNOWN if shape is None else _of_shape(shape)

    def apply(self, function: Any, arguments: list[Any]) -> Any:
        if isinstance(function, s.Global):
            return _primitive(function.name, arguments)
        if not isinstance(function, _Closure):
            self.cost = math.inf
            return _UNKNOWN
        earlier = [given for other, given in self._active if other.code is function.code]
        counting = any(type(argument) is int for argument in arguments)
        if earlier and (not counting or len(earlier) > _UNROLLED or arguments in earlier):
            kept = _Closure | Grant | s.Global
            arguments = [given if isinstance(given, kept) else _UNKNOWN for given in arguments]
        if (call := (function, arguments)) in self._active:
            self._looping.add(self._active.index(call))
            return _UNKNOWN
        if settled := self._settled.get(key := (function, *arguments, *map(type, arguments))):
            self.cost += settled[1]
            return settled[0]
        known = dict(zip(_locals(function.code), function.captured, strict=True))
        known.update(zip(function.code.parameters, arguments, strict=True))
        before, self.cost = self.cost, 0
        self._active.append(call)
        value = self.value(function.code.body, known)
        self._active.pop()
        if len(self._active) in self._looping:
            self._looping.remove(len(self._active))
            self.cost = math.inf if self.cost else 0
        if not self._looping:  # Else it rests on a call that has not ended.
            self._settled[key] = value, self.cost
        self.cost += before
        return value


def _join(values: list[Any]) -> _Sized:
    return _Sized(max(map(_bytes, values), default=0))


def _primitive(name: str, arguments: list[Any]) -> Any:
    if name in _COMPUTED and all(isinstance(value, int | Amount | Sym) for value in arguments):
        return PRIMITIVES[name].code(*arguments)
    if name == "string-truncate" and type(arguments[1]) is int:
        return _Sized(min(_bytes(arguments[0]), max(0, arguments[1])))
    if name in _NO_LARGER:
        return _Sized(sum(map(_bytes, arguments)))
    return _Sized(20) if name == "number->string" else _UNKNOWN
