"""Click takes the last value of a flag that is given twice, and so would silently ignore the first."""

import click

from firstseen.errors import SettingsError


def refuse_repeated_flags(command: click.Command, args: list[str]) -> None:
    """Raise SettingsError if a flag that takes one value is given two. Neither is shown, since it may be a secret."""
    if isinstance(command, click.Group) and args and args[0] in command.commands:
        refuse_repeated_flags(command.commands[args[0]], args[1:])
        return
    options = [each for each in command.params if isinstance(each, click.Option) and not each.is_flag]
    collecting = click.Command(
        None, params=[click.Option([*each.opts, each.name or ""], multiple=True) for each in options]
    )
    given = collecting.make_context(
        None, list(args), resilient_parsing=True, ignore_unknown_options=True, allow_extra_args=True
    ).params
    for option in options:
        if not option.multiple and len(set(given.get(option.name or "") or ())) > 1:
            raise SettingsError(f"{option.opts[-1]} is given with two values. Keep one.")
    for switch in command.params:
        if switch.secondary_opts and set(switch.opts) & set(args) and set(switch.secondary_opts) & set(args):
            raise SettingsError(f"{switch.opts[0]} and {switch.secondary_opts[0]} are both given. Keep one.")
