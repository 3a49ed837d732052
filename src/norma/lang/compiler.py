"""Expressions to Python generators, which the machine runs.

No text of the program reaches the generated code: names are numbers, and constants are looked up in
a table. Each lambda becomes a function of its own that takes what it captured as its first
arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import assert_never

from . import runtime
from . import syntax as s
from .code import Code
from .primitives import PRIMITIVES
from .problems import Place
from .reader import room_to_nest
from .syntax import next_id
from .tasks import TaskPlan
from .values import MAX_INT, MIN_INT, CallFrame, Data, Function

_MAX_INDENT = 14
"""Python limits how deep blocks nest, so what lies deeper becomes a function."""
_MAX_INLINED = 1000
"""The lines of one function past which longer code would cost too much memory to compile."""

_RESULT = "r="
_INLINE = {"+": "+", "-": "-", "<": "<", ">": ">", "<=": "<=", ">=": ">=", "=": "==", "cons": ","}


@room_to_nest()
def define(code: Code, target: s.Global) -> None:
    """Bind a function, a primitive or a grant."""
    name = f"f{target.id}"
    if isinstance(body := target.body, s.Lambda):
        function, _ = _Body(code, body.parameters, repeats=True).function(body.body)
        code.namespace[name] = function
        code.bind(target, Function(function, len(body.parameters), (), target.needs))
    elif target.kind == "primitive":
        primitive = PRIMITIVES[target.name]
        plain = code.namespace[name] = (
            primitive.code if code.checked else runtime.guarded(primitive)
        )
        code.bind(target, Function(runtime.framed(plain), primitive.arity))
    else:
        code.bind(target, target.grant)


@room_to_nest()
def frame_of(code: Code, expression: s.Expression) -> CallFrame:
    """Compile an expression, and return a frame that evaluates it when the machine runs it."""
    function, _ = _Body(code, [], repeats=False).function(expression)
    return function()


class _Body:
    """Writes one generator function."""

    def __init__(self, code: Code, parameters: list[s.Local], *, repeats: bool) -> None:
        """Longer, faster code is worth compiling only where it `repeats`: inside a definition."""
        self._code, self._parameters, self._repeats = code, parameters, repeats
        self._own = set(parameters)
        self._captured: dict[s.Local, None] = {}
        self._lines: list[str] = []
        self._places: list[Place] = []
        self._indent = 1

    def function(self, body: s.Expression) -> tuple[Callable[..., CallFrame], list[s.Local]]:
        """With the variables that it captures."""
        self._into(body, _RESULT)
        self._line(body, "yield [r]")
        parameters = ",".join([f"v{local.id}" for local in (*self._captured, *self._parameters)])
        text = "\n".join([f"def f({parameters}):", *self._lines])
        return self._code.function(text, [body.at, *self._places]), list(self._captured)

    def _line(self, node: s.Node, text: str) -> None:
        self._lines.append(" " * self._indent + text)
        self._places.append(node.at)

    def _local(self, local: s.Local) -> str:
        if local not in self._own:
            self._captured[local] = None
        return f"v{local.id}"

    def _declare(self, local: s.Local) -> str:
        self._own.add(local)
        return f"v{local.id}"

    def _lifted(
        self, parameters: list[s.Local], body: s.Expression
    ) -> tuple[Callable[..., CallFrame], str]:
        function, captured = _Body(self._code, parameters, repeats=self._repeats).function(body)
        return function, "".join([f"{self._local(local)}," for local in captured])

    def _frame(self, body: s.Expression) -> str:
        function, captured = self._lifted([], body)
        return f"{self._code.constant(function)}({captured})"

    def _unclosed(self, node: s.Lambda) -> tuple[Function, str]:
        """A function that has captured nothing yet, and the variables that it is to capture."""
        code, captured = self._lifted(node.parameters, node.body)
        mentions = () if self._code.checked else [b for b in node.free if isinstance(b, s.Global)]
        return Function(code, len(node.parameters), (), tuple(mentions)), captured

    def _atom(self, node: s.Expression, kind: str = "") -> str:
        """Evaluate now, and give a name or literal for the result."""
        if type(node) is s.Constant:
            literal = self._repeats and isinstance(node.value, int)
            atom = repr(node.value) if literal else self._code.constant(node.value)
        elif type(node) is s.Variable and isinstance(node.binding, s.Local):
            atom = self._local(node.binding)
        else:
            self._into(node, (atom := f"t{next_id()}") + "=")
        return self._guard(node, atom, kind)

    def _guard(self, node: s.Node, atom: str, kind: str) -> str:
        if kind and not self._code.checked:
            self._line(node, f"guard({atom},{self._code.constant(kind)})")
        return atom

    def _atoms(self, nodes: Iterable[s.Expression]) -> str:
        return ",".join([self._atom(node) for node in nodes])

    def _block(
        self, node: s.Node, opening: str, body: s.Expression, to: str, first: Sequence[str] = ()
    ) -> None:
        self._line(node, opening)
        self._indent += 1
        for text in first:
            self._line(node, text)
        if self._indent > _MAX_INDENT:
            self._enter(body, to, self._frame(body))
        else:
            self._into(body, to)
        self._indent -= 1

    def _enter(self, node: s.Node, to: str, frame: str) -> None:
        if to == _RESULT:
            self._line(node, to + frame)
        else:
            self._wait(node, to, frame)

    def _wait(self, node: s.Node, to: str, action: str) -> None:
        self._line(node, f"{to}(yield {action})")

    def _into(self, node: s.Expression, to: str) -> None:
        """Write statements that evaluate `node`. `to` is the left side of an assignment."""
        match node:
            case s.Apply():
                self._apply(node, to)
            case s.Variable(binding=s.Global() as target):
                self._line(node, to + self._code.name("g", target))
            case s.Constant() | s.Variable():
                self._line(node, to + self._atom(node))
            case s.If():
                self._block(node, f"if {self._atom(node.test, 'Bool')}:", node.then, to)
                self._block(node, "else:", node.otherwise, to)
            case s.Let():
                for binder, value in node.bindings:
                    self._into(value, self._declare(binder) + "=")
                self._into(node.body, to)
            case s.Logic():
                self._logic(node, to)
            case s.Lambda():
                function, captured = self._unclosed(node)
                self._line(node, f"{to}{self._code.constant(function)}.closed({captured})")
            case s.Construct():
                self._construct(node, to)
            case s.Select():
                field = self._code.constant(node.name)
                self._line(node, f"{to}select({self._atom(node.record)},{field})")
            case s.Case():
                self._case(node, to)
            case s.Ask() | s.CallNode() | s.Consult():
                self._wait(node, to, self._request(node))
            case s.FromJson():
                shape = self._code.constant(node.shape)
                self._line(node, f"{to}validate({self._atom(node.text, 'Text')},{shape})")
            case s.Fail():
                self._line(node, f"raise Failed({self._atom(node.failure, 'Failure')})")
            case s.Catch():
                self._catch(node, to)
            case s.Limit():
                self._limit(node, to)
            case s.WorkflowNode():
                self._workflow(node, to)
            case s.IllTyped():
                self._line(node, f"{to}ill_typed({self._code.constant(node.message)})")
            case _:
                assert_never(node)

    def _apply(self, node: s.Apply, to: str) -> None:
        count = len(node.arguments)
        target = node.function.binding if type(node.function) is s.Variable else None
        if type(target) is s.Global and target.kind == "primitive":
            primitive = PRIMITIVES[target.name]
            if primitive.arity in (count, None):
                atoms = [self._atom(argument) for argument in node.arguments]
                call = f"f{target.id}({','.join(atoms)})"
                if primitive.waits:
                    self._enter(node, to, call)
                elif self._inlines and target.name in _INLINE:
                    self._line(node, to + _inline(target.name, atoms, call))
                else:
                    self._line(node, to + call)
                return
        elif type(target) is s.Global and target.kind == "define":
            assert isinstance(target.body, s.Lambda)
            if len(target.body.parameters) == count:
                arguments = self._atoms(node.arguments)
                self._enter(node, to, f"{self._code.name('f', target)}({arguments})")
                return
        operands = self._atoms([node.function, *node.arguments])
        self._enter(node, to, f"enter({operands})")

    @property
    def _inlines(self) -> bool:
        return self._repeats and self._code.checked and len(self._lines) < _MAX_INLINED

    def _logic(self, node: s.Logic, to: str) -> None:
        then, otherwise = node.arms
        self._block(node, f"if {self._atom(node.left, 'Bool')}:", then, to)
        self._block(node, "else:", otherwise, to)
        if not self._code.checked:
            self._line(node, f"{to}boolean({to[:-1]},{self._code.constant(node.right.at)})")

    def _construct(self, node: s.Construct, to: str) -> None:
        if not node.fields:
            self._line(node, to + self._code.constant(Data(node.constructor)))
            return
        atoms = {name: self._atom(field) for name, field in node.fields.items()}
        for name, shape in node.constructor.fields.items():
            self._guard(node.fields[name], atoms[name], shape.name * shape.name[0].isupper())
        fields = ",".join([atoms[name] for name in node.constructor.fields])
        self._line(node, f"{to}Data({self._code.constant(node.constructor)},{fields})")

    def _case(self, node: s.Case, to: str) -> None:
        subject, taken = self._atom(node.subject), f"t{next_id()}"
        table: dict[object, int] = {}
        for pattern in {pattern.kind: pattern for pattern, _ in node.branches}.values():
            self._guard(pattern, subject, pattern.kind)
        self._line(node, f"{taken}=branch({subject},{self._code.constant(table)})")
        for position, (pattern, body) in enumerate(node.branches):
            if "_" in table or table.setdefault(pattern.head, position) != position:
                continue
            names = "".join([f"{self._declare(binder)}," for binder in pattern.binders])
            parts = f"({subject})" if pattern.head == "cons" else f"({subject}).fields"
            unpack = [f"{names}={parts}"] if names else []
            self._block(pattern, f"if {taken}=={position}:", body, to, unpack)

    def _catch(self, node: s.Catch, to: str) -> None:
        """The handler runs outside `except`, where its calls can be tail calls."""
        value, failure = f"t{next_id()}", self._declare(node.binder)
        self._block(node, "try:", node.body, f"{value}=", [f"{failure}=None"])
        self._line(node, f"except Failed as caught: {failure}=caught.value")
        self._line(node, f"if {failure} is None: {to}{value}")
        self._block(node, "else:", node.handler, to)

    def _request(self, node: s.Ask | s.CallNode | s.Consult) -> str:
        this = self._code.constant(node)
        if isinstance(node, s.Ask):
            return (
                f"ask({this},{self._atom(node.model, 'model')},{self._atom(node.context, 'List')})"
            )
        if isinstance(node, s.CallNode):
            return f"call({this},{self._atom(node.tool, 'tool')},{self._atoms(node.arguments)})"
        person, prompt = self._atom(node.person, "person"), self._atom(node.prompt, "Text")
        proposal = self._atoms([node.proposal] if node.proposal else [])
        return f"consult({this},{person},{prompt},{proposal})"

    def _limit(self, node: s.Limit, to: str) -> None:
        cost, time = [
            f"({self._atom(limit, kind)}).units" if limit else self._code.constant(math.inf)
            for limit, kind in ((node.cost, "Money"), (node.time, "Dur"))
        ]
        self._wait(node, to, f"Enter({cost},{time},{self._frame(node.body)})")

    def _workflow(self, node: s.WorkflowNode, to: str) -> None:
        steps = [self._unclosed(step.code) for step in node.steps]
        plan = TaskPlan([function for function, _ in steps], [step.after for step in node.steps])
        captures = "".join([f"({n},{names})," for n, (_, names) in enumerate(steps) if names])
        flow, results = f"RunningWorkflow({self._code.constant(plan)},{captures})", f"t{next_id()}"
        checked = flow if self._code.checked else f"check_ownership({flow},namespace)"
        self._wait(node, f"{results}=", checked)
        for n in node.read:
            self._line(node, f"{self._declare(node.steps[n].binder)}={results}[{n}]")
        self._into(node.body, to)


def _inline(name: str, atoms: list[str], call: str) -> str:
    """A primitive without a call, where its operands are Nums. The checker made them alike."""
    left, right = atoms
    direct = f"{left} {_INLINE[name]} {right}"
    if name == "cons":
        return f"({direct})"
    tests = [] if any(atom.lstrip("-").isdigit() for atom in atoms) else [f"type({left}) is int"]
    if name in ("+", "-"):
        tests.append(f"{MIN_INT} <= (n := {direct}) <= {MAX_INT}")
        direct = "n"
    return f"{direct} if {' and '.join(tests)} else {call}" if tests else direct
