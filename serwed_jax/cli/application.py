"""The Typer application, on which `commands` and `estimator_commands` register the commands."""

import typer

app = typer.Typer(
    help="Train a diffusion model on storm-centred images, generate the rare end, and fit a wind estimator with it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
