"""`norma trust`."""

import click


@click.command()
@click.option("--dir", "root", metavar="FOLDER", help="The project, if not the one you are in.")
@click.option("--revoke", is_flag=True, help="Take trust back, and every saved 'always allow'.")
def trust(root: str | None, revoke: bool) -> None:
    """Let a project's config and .env take effect until they change, and show what is new."""
    from ..config import distrust_folder, find_project, forget_rules, trust_folder
    from ..core.text import printable

    root = root or click.get_current_context().find_root().params["root"] or str(find_project())
    if revoke:
        had = distrust_folder(root)
        click.echo("This folder is no longer trusted." if had else "This folder was not trusted.")
        for rule in forget_rules(root):
            click.echo(f"No longer always allowed: {printable(rule)}")
    elif settings := trust_folder(root):
        click.echo("Trusted, until they change or you run `norma trust --revoke`:")
        for line in settings:
            click.echo(f"  {line}")
    else:
        click.echo("Nothing in this folder needs trust.")
