"""The `norma` command."""
