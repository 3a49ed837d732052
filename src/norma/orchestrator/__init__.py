"""From a backlog to verified commits: worktrees, PDCA, the swarm and the planner.

The rule: models advise, and Norma decides. A task is worked in a git worktree of its own, and lands
only once its checks pass on the very commit that lands.

`dispatch.py` picks ready tasks from `backlog/`, and starts a `Cycle` (`cycle.py`) for each.
`pdca.py` or `swarm.py` drives it, with the agents that `crew.py` makes from `settings.py`.
`manifests.py` proposes a worktree's set-up, and `setting_up.py` runs it.
`checks.py` runs its checks, `landing.py` commits its work, and `ending.py` clears up, after a crash
too. `records.py` keeps what happened. `planner.py` turns a goal into tasks.
"""
