"""`Program`: loading µNorman from Python, and calling its functions."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec

from ..budgets.budget import Budget, check_budget
from ..budgets.ledger import Scope
from ..core.failures import Failure, SetupError
from ..core.result import Result
from ..core.text import choices, printable
from ..journal.opening import open_journal
from ..journal.store import unknown
from ..permissions import Permissions
from ..system.atomic import write_atomic
from ..system.threads import run_blocking
from . import syntax as s
from .boundary import application
from .interpreter import Interpreter, uncaught
from .live.grants import check_names
from .live.log import Opening
from .live.recording import recording
from .live.run import Operator, ProgramRun, claimed
from .live.world import Live
from .notation import notate, to_json
from .problems import SourceText
from .reader import read_file, source_of
from .values import Failed, ProgramValue

_REASONS = {"OverBudget": "over_budget", "PastDeadline": "timeout"}
_REASONS |= {"Invalid": "invalid", "Refused": "refused"}

Filename = str | os.PathLike[str]


class ProgramFailed(Failure):
    """A failure that the program did not catch. `value` is its JSON: {"tag": "OverBudget"}."""

    def __init__(self, failure: Failed) -> None:
        super().__init__(
            str(uncaught(failure)), reason=_REASONS.get(failure.value.constructor.name)
        )
        self.value: dict[str, str] = json.loads(to_json(failure.value))


class ProgramOptions(TypedDict, total=False):
    """What the operator gives every call of a program.

    `budget`, `journal`, `permissions` and `root` are as for an agent.
    """

    grants: Mapping[str, Any]
    """What stands behind each grant, by its name.

    - A model takes a `Model`, or its name.
    - Any tool takes a `Kernel`, `Files` or `Http`, or a list or dict of functions and tools, whose
      arguments go by position.
    - A human takes "tty", "pause", "unattended", or a function from a `Question` to an answer,
      `Approve()` or `Decline(reason)`.
    """
    budget: Budget | Scope | None
    journal: Filename | None
    permissions: Permissions | None
    root: Filename


class ProgramRunOptions(TypedDict, total=False):
    """The options of one call or resume.

    `budget` gives its limits, `context` is the value that its tools are given, and `record` names a
    file to which the run is written as a script.
    """

    budget: Budget | Scope | None
    context: Any
    record: Filename | None
    begun: Callable[[str], object]
    """Is given the session's id, once nothing can keep the run from starting."""


class Program:
    """A checked µNorman program, with what its operator allows.

    Calls are independent, and may overlap.

    Args:
        path: The program's file, or its source.

    Raises:
        Problem: The program cannot be read, or has a syntax or type error.
        SetupError: An option is unknown, or names a grant that the program does not declare.
    """

    def __init__(self, path: Filename | SourceText, **options: Unpack[ProgramOptions]) -> None:
        self._source = path if isinstance(path, SourceText) else read_file(Path(path))
        self.interpreter = Interpreter()
        self._forms = self.interpreter.load(self._source).forms
        self.allow(**options)

    @classmethod
    def from_text(cls, text: str, **options: Unpack[ProgramOptions]) -> Program:
        """Load a program from a string. Errors call it `program.nrm`."""
        return cls(source_of("program.nrm", text), **options)

    def allow(self, **options: Unpack[ProgramOptions]) -> None:
        """Replace the settings that the program was loaded with."""
        _check_options(options, ProgramOptions)
        check_budget(options.get("budget"))
        check_names(grants := options.get("grants", {}), self.interpreter.grants)
        self._operator = Operator(
            grants,
            options.get("budget"),
            open_journal(options.get("journal")),
            options.get("permissions") or Permissions(),
            Path(options.get("root", ".")).resolve(),
            lambda text: print(printable(text), file=sys.stderr),
        )

    async def call(
        self,
        function: str,
        /,
        *arguments: Any,
        session: str | None = None,
        **options: Unpack[ProgramRunOptions],
    ) -> Result[Any]:
        """Run the top level, and then call a function. Arguments and `output` are JSON data.

        Args:
            session: An id for the run's session, which must be unused. By default one is made.

        Raises:
            SetupError: The arguments do not fit, a grant is not allowed, or the session is taken.
            ProgramFailed: The program ended in a failure that it did not catch.
            NeedsApproval: The run is paused for a person. `resume` carries it on.
            Problem: The program met a checked error.
        """
        try:
            data = msgspec.json.decode(msgspec.json.encode(arguments))
        except (TypeError, ValueError, RecursionError) as error:
            raise SetupError(f"the arguments of {function} have no JSON form: {error}") from None
        application(self.interpreter, function, data)
        session = session or self._operator.journal.new_id()
        return await self._run(session, Opening(self._digest, function, data), {}, options)

    def call_sync(
        self,
        function: str,
        /,
        *arguments: Any,
        session: str | None = None,
        **options: Unpack[ProgramRunOptions],
    ) -> Result[Any]:
        """Do `call` from code that is not async, blocking until it ends."""
        return run_blocking(self.call(function, *arguments, session=session, **options))

    async def resume(
        self,
        session: str,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[ProgramRunOptions],
    ) -> Result[Any]:
        """Go on with a run that paused, crashed or failed. `answers` are by the id of each call."""
        if not await self._operator.journal.read(session):
            raise unknown(session)
        return await self._run(session, None, answers or {}, options)

    @property
    def _digest(self) -> str:
        texts = [source.text for source in self.interpreter.namespace.sources]
        return hashlib.sha256(msgspec.json.encode(texts)).hexdigest()[:16]

    async def _run(
        self,
        session: str,
        new: Opening | None,
        answers: Mapping[str, Any],
        options: ProgramRunOptions,
    ) -> Result[Any]:
        _check_options(options, ProgramRunOptions)
        check_budget(options.get("budget"))
        if (record := options.get("record")) is not None:
            self._check_record(Path(record))
        operator = dataclasses.replace(
            self._operator, context=options.get("context"), answers=answers
        )
        async with claimed(operator, session) as run:
            opening = self._opening(run, new, answers)
            call = application(self.interpreter, opening.function, opening.arguments)
            async with run.begun(self.interpreter.grants, options.get("budget")):
                if new is not None:
                    await run.log.open(new)
                if begun := options.get("begun"):
                    begun(session)
                text = to_json(await self._call(run, call, opening.function, record))
            return run.result(text, json.loads(text))

    async def _call(
        self, run: ProgramRun, call: s.Apply, function: str, record: Filename | None
    ) -> ProgramValue:
        world, value = run.world(s.Setting()), None
        try:
            value = await self._evaluate(world, call)
        finally:
            if record is not None:
                program = os.path.relpath(self._source.name, Path(record).parent)
                given = [node.value for node in call.arguments if isinstance(node, s.Constant)]
                text = recording(program, [function, *given], value, world.sent)
                write_atomic(Path(record), text.encode())
        if isinstance(value, Failed):
            value.at = value.at or call.at
            raise ProgramFailed(value)
        return value

    def _check_record(self, record: Path) -> None:
        if record.is_dir() or not os.access(record.parent, os.W_OK):
            raise SetupError(f"cannot record to {record}: name a file in a folder that exists")
        if record.resolve() in (Path(x.name).resolve() for x in self.interpreter.namespace.sources):
            raise SetupError(
                f"recording to {record} would overwrite the program: name another file"
            )

    def _opening(self, run: ProgramRun, new: Opening | None, answers: Mapping[str, Any]) -> Opening:
        session, state = run.writer.session, run.writer.state
        if new is not None:
            if state.run.reason != "not_begun":
                raise SetupError(f"session {session!r} is taken: resume it, or name another")
            return new
        if (opening := run.log.opening) is None:
            raise SetupError(f"session {session!r} is not the run of a µNorman program")
        if opening.digest != self._digest:
            raise SetupError(
                f"the program has changed since session {session!r} began: restore it, or run anew"
            )
        waiting = state.turn.paused.keys() - run.log.landed.keys()
        for id in answers.keys() - waiting:
            raise SetupError(f"nothing waits as {id}: {choices(id, waiting)}")
        return opening

    async def _evaluate(self, world: Live, call: s.Apply) -> ProgramValue:
        """The top level runs first, in each call, so that its requests are journalled too."""
        interpreter = self.interpreter.restarted()
        for form in self._forms:
            if (expression := interpreter.begin(form)) is None:
                continue
            await world.run(machine := interpreter.machine(expression, world, world.budget))
            if isinstance(machine.result, Failed):
                return machine.result
            interpreter.code.bind(form, machine.result)
            if not form.name:
                world.print(notate(machine.result))
        await world.run(machine := interpreter.machine(call, world, world.budget))
        return machine.result


def _check_options(given: Mapping[str, Any], known: type) -> None:
    for name in given.keys() - known.__annotations__.keys():
        raise SetupError(f"there is no option {name}: {choices(name, known.__annotations__)}")
