"""µNorman: a small language for agents, checked before it runs."""
