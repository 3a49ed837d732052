"""From a backlog to verified commits: worktrees, PDCA, the swarm and the planner."""
