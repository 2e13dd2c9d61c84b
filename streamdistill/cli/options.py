"""Flags made from the fields of `Settings`, so that a default and its help are written once."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.markup import escape

from streamdistill.settings import BY_LANGUAGE, READING_OPTIONS, Settings, flag

INPUT_FLAGS = {"teachers", "corpus", *READING_OPTIONS, "work_dir"}
# Each panel of --help runs from the field named here to the next.
_PANELS = {"teachers": "Teachers and text", "recipe": "Method", "devices": "Hardware", "out": "Files and logs"}

JsonFile = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="Also write the result as JSON.")
]
_ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The same settings as TOML. Flags win.")]


def with_settings(
    shown: Collection[str] = tuple(Settings.model_fields), helps: Mapping[str, str] | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each setting, and call it with their `Settings` as its first argument.

    The flags that are not `shown` make no difference to the command, and are taken so that one set serves them all.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            own = {name: value for name, value in arguments.items() if name not in Settings.model_fields}
            flags = {name: value for name, value in arguments.items() if name not in own and value is not None}
            command(Settings.load(config, **flags), **own)

        annotations = {"config": _ConfigFile} | _flags(shown, helps or {})
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        own_parameters = list(inspect.signature(command).parameters.values())[1:]
        run.__signature__ = inspect.Signature([*own_parameters, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own_parameters, *added)}
        return run

    return decorate


def _flags(shown: Collection[str], helps: Mapping[str, str]) -> dict[str, Any]:
    """Each is taken as text. `Settings` parses it, as it does for a config file or a Python caller."""
    flags, panel = {}, ""
    for name, field in Settings.model_fields.items():
        panel = _PANELS.get(name, panel)
        extra: Any = field.json_schema_extra
        default = extra["shown"] or (None if field.is_required() else field.default)
        if isinstance(default, dict):
            default = next(iter(default.values()), None)
        text = helps.get(name) or str(field.description) + ("" if default is None else f" Default: {default}.")
        option = typer.Option(
            flag(name), metavar=extra["metavar"], help=escape(text), rich_help_panel=panel, hidden=name not in shown
        )
        flags[name] = Annotated[list[str] | None if name in BY_LANGUAGE else str | None, option]
    return flags
