"""What running a program came to, as its process reports it."""

from msgspec import Struct


class Fault(Struct):
    kind: str
    message: str
    line: int = 0
    """From 1; 0 if it is at no place in the program."""
    column: int = 0
    """From 0, in UTF-16 units, as a browser counts."""
    expected: str | None = None
    found: str | None = None


class Request(Struct):
    """Times are milliseconds, and the charge is micro-dollars."""

    kind: str
    site: str
    start: int
    end: int
    charge: int
    outcome: str


class Trace(Struct):
    spent: int
    elapsed: int
    requests: list[Request]
    left_out: int


class Evaluated(Struct):
    """A test, or a form at the top level."""

    line: int
    source: str
    is_test: bool
    output: list[str] = []
    traces: list[Trace] = []
    faults: list[Fault] = []

    @property
    def passed(self) -> bool:
        return all(fault.kind == "warning" for fault in self.faults)


class Findings(Struct):
    faults: list[Fault] = []
    """Those of the program as a whole."""
    evaluated: list[Evaluated] = []
    definitions: list[str] = []
