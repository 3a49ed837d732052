import gc
import sys
from dataclasses import dataclass

import pytest

from norma.cli.main import main


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def norma(tmp_path, monkeypatch, capsys):
    """Runs `norma lang ...` in a scratch folder. `source=` is saved as p.nrm first."""
    monkeypatch.chdir(tmp_path)
    threshold = gc.get_threshold()

    def run(*arguments, source=None, stdin=""):
        if source is not None:
            data = source if isinstance(source, bytes) else source.encode()
            (tmp_path / "p.nrm").write_bytes(data)
        (typed := tmp_path.with_name(f"{tmp_path.name}.stdin")).write_text(stdin)
        with typed.open() as file, monkeypatch.context() as patch, pytest.raises(SystemExit) as end:
            patch.setattr(sys, "argv", ["norma", "lang", *map(str, arguments)])
            patch.setattr(sys, "stdin", file)
            main()
        return Ran(end.value.code, *capsys.readouterr())

    yield run
    gc.set_threshold(*threshold)
