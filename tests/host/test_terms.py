"""How a queue's terms and a worker's own settings combine."""

import itertools

from norma import Permissions
from norma.core.limits import Account, Limits
from norma.host.cluster.terms import QueueTerms
from norma.permissions import MODES, Action, Sandbox, Touches


def terms(*mode, limits=None, **rules):
    return QueueTerms.of(Permissions(*mode, **rules), limits or Limits())


def test_nothing_runs_unasked_that_either_side_would_not_let_run(tmp_path):
    actions = [
        Action("pay", False),
        Action("Write", False, touches=Touches(writes=["a.txt"])),
        Action("Write", False, touches=Touches(writes=["/etc/a.txt"])),
        Action("Read", True, touches=Touches(reads=["a.txt"])),
    ]
    rules = [{}, {"allow": ["pay"]}, {"deny": ["Read(a.txt)"]}, {"ask": ["Edit(a.txt)"]}]
    settings = [Permissions(mode, **each) for mode in MODES for each in rules]
    allowed = {
        each: {
            n for n, action in enumerate(actions) if each.judge(action, tmp_path).verdict == "allow"
        }
        for each in settings
    }
    for queue, worker in itertools.product(settings, settings):
        both = QueueTerms.of(queue, Limits()).narrow(worker)
        for number in set(range(len(actions))) - (allowed[queue] & allowed[worker]):
            assert both.judge(actions[number], tmp_path).verdict != "allow", (queue, worker)


def test_a_worker_cannot_leave_the_sandbox_or_widen_it():
    queue = terms(sandbox=Sandbox(writable=["/cache"]), env=["A"], roots=["/a"])
    assert queue.narrow(Permissions(sandbox=False)).sandbox == Sandbox(
        writable=("/cache",), readable=()
    )
    wide = Permissions(sandbox=Sandbox(network=True, writable=["/"]), env=["A", "B"], roots=["/b"])
    both = queue.narrow(wide)
    assert (both.sandbox.network, both.sandbox.writable) == (False, ())
    assert (both.env, both.roots) == (("A",), ())


def test_a_later_worker_adds_what_it_forbids_and_nothing_that_it_allows():
    first = terms("acceptEdits", deny=["Read(a)"], limits=Limits(cost=5))
    team = (Account("team"),)
    later = terms("plan", allow=["Bash"], deny=["Read(b)"], limits=Limits(9, 60, 999, team))
    assert first.joined_by(later) == terms(
        "acceptEdits", deny=["Read(a)", "Read(b)"], limits=Limits(5, 60, accounts=team)
    )
    assert str(later) == (
        "budget team; $0.000009 a job; 60 s a job; 999 turns a run; plan mode; allow Bash; "
        "deny Read(b)"
    )
    assert Limits(0, None, 3).within(Limits(5, 60, 9)) == Limits(0, 60, 3)
