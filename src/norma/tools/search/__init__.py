"""The tools that find files and text."""
