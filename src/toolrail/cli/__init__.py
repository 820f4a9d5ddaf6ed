"""The `toolrail` command. Each subcommand imports what it needs only when it runs."""

import typer

from toolrail.cli.audit import audit
from toolrail.cli.check import check
from toolrail.cli.distil import distil
from toolrail.cli.eval import evaluate
from toolrail.cli.serve import ServeCommand, serve
from toolrail.cli.study import study
from toolrail.cli.tune import tune
from toolrail.cli.verify import verify

app = typer.Typer(
    help="Tool calls that are valid by construction, in the model's own format.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(cls=ServeCommand)(serve)
app.command()(check)
app.command()(audit)
app.command()(verify)
app.command("eval")(evaluate)
app.add_typer(study, name="study")
app.command(cls=ServeCommand)(distil)
app.add_typer(tune, name="tune")


def main() -> None:
    app(prog_name="toolrail")
