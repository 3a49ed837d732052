"""The host: it owns a project's state and tools, while a guest does the thinking."""
