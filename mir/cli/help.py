"""A command's --help, with the options that it shares with others under headings of their own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

_OWN_OPTIONS = "Options"


class _SharedOption(click.Option):
    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


def option_under(heading: str) -> Callable[..., Callable[[Any], Any]]:
    """Like `click.option`, for options that --help lists under this heading."""
    return functools.partial(click.option, cls=_SharedOption, heading=heading)


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_OWN_OPTIONS: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                heading = parameter.heading if isinstance(parameter, _SharedOption) else _OWN_OPTIONS
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
