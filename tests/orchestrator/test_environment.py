import os
import venv

import pytest
from orchestrator.yard import calls, write

from norma.permissions import Sandbox

VERIFY = "python -c 'import lib; assert lib.X == 1'"


@pytest.mark.parametrize("way", ["pth", "finder", "PYTHONPATH"])
def test_checks_see_the_tasks_code_though_the_checkout_is_installed(yard, monkeypatch, way):
    yard.commit({"src/lib/__init__.py": "X = 1\n"})
    venv.create(home := yard.root.parent / "env", symlinks=True)
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    [site], source = home.glob("lib/*/site-packages"), yard.root / "src"
    if way == "pth":
        (site / "lib.pth").write_text(f"{source}\n")
    elif way == "finder":
        (site / "__editable___lib_finder.py").write_text(f"MAPPING = {{'lib': '{source}/lib'}}\n")
    else:
        monkeypatch.setenv("PYTHONPATH", str(source))
    name = "src/lib/__init__.py"
    yard.team.on["do"] = lambda _: [calls(("Read", {"file_path": name})), write(name, "X = 2\n")]
    ran = yard.norma("run", yard.add(verify=VERIFY))
    assert "AssertionError" in ran.out and yard.landed() == []


@pytest.mark.skipif(bool(Sandbox.problem()), reason="it needs the sandbox")
def test_the_environment_that_set_up_makes_is_activated(yard):
    make = "mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /bin/sh .venv/bin/tester"
    yard.configure(workspace={"setup": [make]})
    yard.team.on["do"] = lambda _: [calls(("Bash", {"command": "tester -c 'touch a.txt'"}))]
    yard.ok("run", yard.add(verify="tester -c 'test -f a.txt'"))
    assert yard.landed() == ["feat: Add a.txt"]
