"""`glasschat inspect`"""

import click

from glasschat.tui.commands.inspect import attention, causes, experiments, structure, words


@click.group()
def inspect() -> None:
    """Look inside the model."""


for module in (attention, causes, experiments, structure, words):
    for command in module.COMMANDS:
        inspect.add_command(command)
