"""A parsed program. Every name in it already points to its binding."""

from __future__ import annotations

from itertools import count
from typing import Literal

from msgspec import Struct, field

from .problems import Place
from .shapes import AnswerType, Constructor, ValueShape
from .values import Grant, ProgramValue

next_id = count().__next__


class Local(Struct, eq=False):
    """A variable that a function, `let*`, pattern, `catch` or workflow binds. Its id is unique."""

    name: str
    id: int


class Global(Struct, eq=False):
    """A top-level form. A bare expression is a `val` with no name."""

    name: str
    id: int
    """Grows in the order that forms run."""
    kind: Literal["define", "val", "grant", "primitive"]
    at: Place
    body: Expression | None = None
    grant: Grant | None = None
    needs: tuple[Global, ...] = ()


Binding = Local | Global


class Node(Struct, eq=False):
    """The base of the tree's nodes, each of which knows its place in the source."""

    at: Place


class Constant(Node, eq=False):
    """A literal, or an argument that was given from outside the program."""

    value: ProgramValue


class Variable(Node, eq=False):
    """A use of a local or top-level name."""

    binding: Binding


class IllTyped(Node, eq=False):
    """An unknown name or the like: a type error, or with the checker off an error when reached."""

    message: str


class Construct(Node, eq=False):
    """The building of a record, or of one case of a datatype."""

    constructor: Constructor
    fields: dict[str, Expression]
    """In the order written."""


class Select(Node, eq=False):
    """`(. record field)`, which reads one field."""

    record: Expression
    name: str


class If(Node, eq=False):
    """`(if test then else)`, which evaluates only the arm that its test picks."""

    test: Expression
    then: Expression
    otherwise: Expression


class Logic(Node, eq=False):
    """`and` or `or`, whose right operand is evaluated only if the left does not decide."""

    left: Expression
    right: Expression
    deciding: bool
    """The left operand that makes the right one needless: true for `or`."""

    @property
    def arms(self) -> tuple[Expression, Expression]:
        """As an `if` on the left operand would have them."""
        decided = Constant(self.at, self.deciding)
        return (decided, self.right) if self.deciding else (self.right, decided)


class Let(Node, eq=False):
    """`let*`, whose bindings are evaluated in order; also `begin`, whose bindings have no names."""

    bindings: list[tuple[Local, Expression]]
    body: Expression


class Lambda(Node, eq=False):
    """A function. `free` has the bindings from outside it that its body uses."""

    parameters: list[Local]
    body: Expression
    free: tuple[Binding, ...]


class Apply(Node, eq=False):
    """A call of a function, as opposed to a `call` of a tool."""

    function: Expression
    arguments: list[Expression]


class Pattern(Node, eq=False):
    """What a branch matches: a constructor, an empty or a non-empty list, or anything."""

    head: Constructor | Literal["_", "'()", "cons"]
    binders: list[Local] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """The name of the type that it is for. Empty for `_`."""
        if isinstance(self.head, Constructor):
            return self.head.of.name
        return "" if self.head == "_" else "List"


class Case(Node, eq=False):
    """`case`, which takes the first branch whose pattern fits its subject."""

    subject: Expression
    branches: list[tuple[Pattern, Expression]]


class Ask(Node, eq=False):
    """`ask`, which has a model answer a list of messages with a value of a type."""

    model: Expression
    answer: AnswerType
    context: Expression
    site: str


class CallNode(Node, eq=False):
    """`call`, which has a tool carry out an operation."""

    tool: Expression
    operation: str
    arguments: list[Expression]


class Consult(Node, eq=False):
    """`consult`, which asks a person for a value of a type, and may propose one."""

    person: Expression
    shape: ValueShape
    prompt: Expression
    proposal: Expression | None
    site: str


class FromJson(Node, eq=False):
    """`from-json`, which reads a text as a value of a type, or fails `Invalid`."""

    shape: ValueShape
    text: Expression


class Fail(Node, eq=False):
    """`fail`, which raises a Failure to the nearest `catch`."""

    failure: Expression


class Catch(Node, eq=False):
    """`catch`, which runs its handler, with the Failure bound, if its body fails."""

    body: Expression
    binder: Local
    handler: Expression


class Limit(Node, eq=False):
    """`budget`, which runs its body under a limit on cost, on time or on both."""

    cost: Expression | None
    time: Expression | None
    body: Expression


class StepNode(Struct, eq=False):
    """One step of a workflow, whose result is bound to `binder`."""

    binder: Local
    code: Lambda
    """Its parameters are the steps that it waits for."""
    after: tuple[int, ...]
    """The positions of those steps."""


class WorkflowNode(Node, eq=False):
    """`workflow` or `par`. Each step runs once those that it names have, and the body runs last."""

    steps: list[StepNode]
    order: list[int]
    """The steps' positions, each after all that it waits for."""
    body: Expression
    read: list[int]
    """The positions of the steps that the body names."""


Expression = (
    Constant
    | Variable
    | IllTyped
    | Construct
    | Select
    | If
    | Logic
    | Let
    | Lambda
    | Apply
    | Case
    | Ask
    | CallNode
    | Consult
    | FromJson
    | Fail
    | Catch
    | Limit
    | WorkflowNode
)


class ScriptEntry(Struct, omit_defaults=True):
    """What the world says to one request: a line of a script."""

    kind: str
    text: str = ""
    out: int = 0
    latency: int = 0


Script = dict[str, list[ScriptEntry]]


class Setting(Struct):
    """The script that a test runs on, and its limits in micro-dollars and milliseconds."""

    script: Script = field(default_factory=dict)
    cost: int | None = None
    time: int | None = None


class Test(Node, eq=False):
    """One check form, named by `form`, with the expressions that it evaluates as `subjects`.

    `pattern` is for `check-fail`, `grade` for `check-equiv` and `within` for `check-within`.
    """

    form: str
    subjects: list[Expression]
    setting: Setting
    needs: tuple[Global, ...]
    pattern: Pattern | IllTyped | None = None
    grade: str = ""
    within: Setting = field(default_factory=Setting)
