"""The one way to a model or a tool."""
