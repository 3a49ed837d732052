"""`norma trust`."""

import click


@click.command()
@click.option("--dir", "root", default=".", metavar="FOLDER", help="The project. [default: .]")
@click.option("--revoke", is_flag=True, help="Take trust back, and every saved 'always allow'.")
def trust(root: str, revoke: bool) -> None:
    """Let a project's config and .env take effect, until they change."""
    from ..config import distrust_folder, forget_rules, trust_folder
    from ..core.text import printable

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
