"""Files to definitions and tests, in one namespace with the basis and the library.

The names of the basis are taken:

- `+ - * / = < > <= >=` take two operands, and `not` one. Money and durations add, and scale by a
  `Num`. `/` rounds toward zero.
- For lists there are `cons`, `list`, `append`, `length`, `filter`, `(drop n xs)` and
  `(last-n n xs)`.
- For text there are `string-append`, `string-length`, `string-contains?`, `(substring t i j)` and
  `(string-truncate t n)`.
- `show` gives JSON, `println` prints, and `(remaining)` gives the money and time left.
- `(retry n try)` makes up to `n` more tries after `Invalid` or `ToolError`.
  `(repair n try messages)` tries again after `Invalid`, with `(correction raw)` appended.
- `(best-of k try ok?)` makes `k` tries at once, and gives the first accepted in starting order. Its
  parts are `best-of*`, `attempt` and `first-some`.
- `(window n messages)` gives the `System` messages, by `system?`, and then the last `n` others.

A program may redefine those of the library:

- `(map f xs)`, `flat-map`, and `par-map`, which runs every item at once.
- `(foldl f start xs)`, whose `f` takes the total and then the item, and `foldr`, whose `f` takes
  the item first.
- `(range from below)`, `(take n xs)`, `reverse`, `concat`, `zip` and `sum`.
- `(find ok? xs)`, `(nth i xs)` and `(lookup key pairs)`, which give an `Option`, and
  `(or-else option default)`.
- `(any? ok? xs)`, `all?`, `(member? x xs)`, and the stable `sort` and `(sort-by key xs)`.
- `min`, `max`, `abs`, and `mod`, which has the sign of its divisor.
- `(string-split t by)`, for which an empty `by` gives characters, `(string-join ts by)` and
  `(string-replace t old new)`.
- `string-trim`, `string-upcase`, `string-downcase`, `string-starts-with?` and `string-ends-with?`.
- `number->string`, `symbol->string`, `string->symbol`, and `string->number`, which gives an
  `Option`.
- `(from-json Type text)`, which gives a typed value or `Invalid`, and `(json-get text keys)`, which
  gives the JSON at a path as an `Option`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

from msgspec import Struct, field

from ..core.text import choices
from . import declarations
from .forms import TESTS, exactly, head, labelled, literal_of, parts, token_of, variable_name
from .parser import Parser
from .primitives import PRIMITIVES
from .problems import Place, SourceText, syntax_error
from .reader import Form, read, read_file, room_to_nest
from .shapes import Declared
from .syntax import Global, Script, Setting, Test, next_id
from .values import Dur, MoneyValue, Sym

MAX_USES = 50
_GRADES = ("value", "resource", "exact")
_USAGE = {"val": "(val name exp)", "define": "(define name parameters body)"}
_USAGE["grant"] = "(grant name host)"


class Loaded(Struct):
    """What one source and the files that it uses add to a program, in the order that it runs."""

    forms: list[Global] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)


class _File(Struct):
    """One file, declared but not yet parsed."""

    definitions: list[tuple[Global, Form]] = field(default_factory=list)
    tests: list[Form] = field(default_factory=list)
    scripts: dict[str, Script] = field(default_factory=dict)
    end: float = math.inf
    """An id later than those of all that it defines."""


@cache
def _builtin(file: str) -> dict[str, Form]:
    text = Path(__file__).with_name(file).read_text(encoding="utf-8")
    return {form.value[1].text: form for form in read(SourceText(file, text, builtin=True))}


class _Library:
    """The built-in names. Each is parsed only once a program needs it."""

    def __init__(self, types: declarations.Types) -> None:
        self._types = types
        self._forms = _builtin("basis.nrm") | _builtin("library.nrm")
        self._found: dict[str, Global] = {}
        self.fresh: list[Global] = []

    def find(self, name: str) -> Global | None:
        if name in self._found:
            return self._found[name]
        if name in PRIMITIVES:
            found = Global(
                name, next_id(), "primitive", Place(SourceText(name, "", builtin=True), 0)
            )
            self._found[name] = found
        elif form := self._forms.get(name):
            found = self._found[name] = Global(name, next_id(), "define", form.at)
            _parse_body(found, form, Parser(self, self._types))
        else:
            return None
        self.fresh.append(found)
        return found

    def known(self) -> Iterable[str]:
        return [name for name in (*PRIMITIVES, *self._forms) if not name.startswith("%")]

    def comes_later(self, declared: Declared) -> bool:
        return False


def _parse_body(target: Global, form: Form, parser: Parser) -> None:
    if target.kind == "define":
        _, _, parameters, body = form.value
        target.body = parser.function(form.at, parts(parameters, "(parameter...)"), body)
    else:
        target.body = parser.expression(form.value[2] if target.name else form)
    target.needs = parser.needs


class Namespace:
    """The top-level names, types and scripts of one program, over those that are built in."""

    def __init__(self) -> None:
        self.redefinable = False
        """At the prompt, a new definition may hide an old one."""
        self.types = declarations.Types()
        self.globals: dict[str, Global] = {}
        self.scripts: dict[str, Script] = {}
        self.sources: list[SourceText] = []
        self._library = _Library(self.types)
        self._files: set[str] = set()
        self._declared_at: dict[Declared, int] = {}
        self._file = _File()
        self._parsing: float = math.inf

    def find(self, name: str) -> Global | None:
        """Look a name up among the program's own and the built-in ones.

        A used file keeps the library's function where its user goes on to redefine it.
        """
        own = self.globals.get(name)
        if name[0] == "%" or (own and own.id < self._file.end):
            return own
        return self._library.find(name) or own

    def known(self) -> Iterable[str]:
        """List the library's names and then the program's own."""
        return chain(self._library.known(), self.globals)

    def comes_later(self, declared: Declared) -> bool:
        """Whether a type is declared after the definition that is being parsed."""
        return self._declared_at.get(declared, 0) > self._parsing

    @room_to_nest()
    def load(self, source: SourceText) -> Loaded:
        """Parse a source and the files that it uses, and add their names.

        Everything is declared first, so that a function can name what is further down.

        Raises:
            Problem: A file cannot be read, or is malformed.
        """
        loaded = Loaded()
        self._files.add(os.path.realpath(source.name))
        for file in self._declare(source, 0):
            self._parse(file, loaded)
        loaded.forms.sort(key=lambda form: form.id)
        return loaded

    def newly_linked(self) -> list[Global]:
        """The built-in names first needed since this was last asked."""
        fresh, self._library.fresh = self._library.fresh, []
        return fresh

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Forget what was loaded inside, if it ends in an error."""
        types = self.types
        before = (dict(self.globals), dict(self.scripts), set(self._files), list(self.sources))
        declared = (dict(types.declared), dict(types.constructors))
        try:
            yield
        except BaseException:
            self.globals, self.scripts, self._files, self.sources = before
            types.declared, types.constructors = declared
            raise

    def _declare(self, source: SourceText, depth: int) -> list[_File]:
        """The files that it uses, and then itself."""
        self.sources.append(source)
        used, file = list[_File](), _File()
        for form in read(source):
            match word := head(form):
                case "use":
                    used += self._use(form, depth)
                case "datatype" | "record":
                    self._declared_at[self.types.declare(form)] = next_id()
                case "script":
                    _, title, *queues = parts(form, "(script name [site entry...]...)", 2)
                    if (name := token_of(title, "the script's name")) in file.scripts:
                        raise syntax_error(title.at, f"the script {name} is already defined")
                    file.scripts[name] = declarations.script(queues)
                case "val" | "define" | "grant":
                    name = self._new_name(exactly(form, _USAGE[word])[1])
                    self.globals[name] = Global(name, next_id(), word, form.at)
                    file.definitions.append((self.globals[name], form))
                case _ if word == "under" or word in TESTS:
                    file.tests.append(form)
                case _:
                    file.definitions.append((Global("", next_id(), "val", form.at), form))
        file.end = next_id()
        return [*used, file]

    def _parse(self, file: _File, loaded: Loaded) -> None:
        self._file = file
        self.scripts.update(file.scripts)
        for target, form in file.definitions:
            self._parsing = target.id
            if target.kind == "grant":
                target.grant = declarations.grant(target.name, form.value[2], self.types)
            else:
                _parse_body(target, form, Parser(self, self.types))
            loaded.forms.append(target)
        self._parsing = math.inf
        for form in file.tests:
            loaded.tests += self._tests(form)

    def _new_name(self, form: Form) -> str:
        name = variable_name(form)
        if name in _builtin("basis.nrm") or (name in PRIMITIVES and PRIMITIVES[name].basis):
            raise syntax_error(form.at, f"{name} is already defined, by the basis")
        if (earlier := self.globals.get(name)) and not self.redefinable:
            raise syntax_error(form.at, f"{name} is already defined, at {earlier.at}")
        return name

    def _use(self, form: Form, depth: int) -> list[_File]:
        name = token_of(exactly(form, "(use file)")[1], "a file's name")
        path = Path(form.at.source.name).parent / name
        source = read_file(path, form.at)
        if depth == MAX_USES:
            raise syntax_error(form.at, f"files use one another over {MAX_USES} deep")
        if (real := os.path.realpath(path)) in self._files:
            return []
        self._files.add(real)
        return self._declare(source, depth + 1)

    def _tests(self, form: Form) -> list[Test]:
        if head(form) != "under":
            return [self._test(form, Setting())]
        _, settings, *tests = parts(form, "(under (setting...) test...)", 2)
        setting = self._setting(settings, ("script", "cost", "time"))
        return [self._test(test, setting) for test in tests]

    def _setting(self, form: Form, known: tuple[str, ...]) -> Setting:
        setting = Setting()
        for label, given in labelled(
            parts(form, "([cost $1] [time 1min])"), "setting", known
        ).items():
            if label == "cost":
                setting.cost = literal_of(given, MoneyValue).units
            elif label == "time":
                setting.time = literal_of(given, Dur).units
            elif (name := token_of(given, "a script's name")) in self.scripts:
                setting.script = self.scripts[name]
            else:
                raise syntax_error(
                    given.at, f"unknown script {name}: {choices(name, self.scripts)}"
                )
        return setting

    def _test(self, form: Form, setting: Setting) -> Test:
        if (word := head(form)) not in TESTS:
            raise syntax_error(form.at, f"expected a test: {choices(word, TESTS)}")
        _, *operands = exactly(form, TESTS[word])
        parser = Parser(self, self.types)
        subjects = [parser.expression(item) for item in operands[: TESTS[word].count(" exp")]]
        test = Test(form.at, word, subjects, setting, parser.needs)
        if word == "check-fail":
            test.pattern = parser.pattern(operands[1])
        elif word == "check-within":
            test.within = self._setting(operands[1], ("cost", "time"))
        elif word == "check-equiv":
            test.grade = literal_of(operands[2], Sym).name
            if test.grade not in _GRADES:
                raise syntax_error(operands[2].at, "a grade is 'value, 'resource or 'exact")
        return test
