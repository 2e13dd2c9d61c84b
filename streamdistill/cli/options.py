"""Flags made from the fields of settings, so that a default and its help are written once."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.markup import escape

from streamdistill.api import checked_settings
from streamdistill.config.fields import Checked, flag
from streamdistill.config.languages import BY_LANGUAGE, READING_OPTIONS
from streamdistill.config.settings import Settings

INPUT_FLAGS = {"teachers", "trust_remote_code", "corpus", *READING_OPTIONS, "work_dir"}
_PANELS = {
    "teachers": "Teachers and corpora",
    "seq_len": "Sequences and sampling",
    "recipe": "Student and vocabulary",
    "mask_rate": "Masking and loss",
    "steps": "Optimizer",
    "parallel": "Parallel text",
    "devices": "Hardware",
    "out": "Files and logs",
}

Command = Callable[..., None]
JsonFile = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="Also write the result as JSON.")
]
_ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The same settings as TOML. Flags win.")]


def with_settings(
    shown: Collection[str] | None = None, helps: Mapping[str, str] | None = None
) -> Callable[[Command], Command]:
    """Give a command a flag for each setting, and call it with their `Settings` as its first argument.

    Flags that are not `shown` are accepted but hidden from --help, so that one set of flags works for every command.
    """

    flags = {"config": _ConfigFile} | field_flags(Settings, _PANELS, BY_LANGUAGE, shown, helps)
    return with_flags(flags, checked_settings)


def with_flags(flags: Mapping[str, Any], load: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command these flags, and call it with what `load` makes of the given ones as its first argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            command(load(**given), **arguments)

        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in flags.items()
        ]
        declared = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
        ][1:]
        run.__signature__ = inspect.Signature([*added, *declared])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*added, *declared)}
        return run

    return decorate


def field_flags(
    model: type[Checked],
    panels: Mapping[str, str],
    repeating: Collection[str],
    shown: Collection[str] | None = None,
    helps: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return a Typer option for each field of `model`. Values stay strings, which the model then parses.

    `panels` maps the first field of each --help panel to the panel's title.
    """
    flags, panel = {}, ""
    for name, field in model.model_fields.items():
        extra: Any = field.json_schema_extra
        if extra is None:
            continue
        panel = panels.get(name, panel)
        default = extra["shown"] or (None if field.is_required() or field.annotation is bool else field.default)
        if isinstance(default, dict):
            default = next(iter(default.values()), None)
        text = (helps or {}).get(name) or f"{field.description}{'' if default is None else f' Default: {default}.'}"
        hidden = shown is not None and name not in shown
        option = typer.Option(
            flag(name), metavar=extra["metavar"], help=escape(text), rich_help_panel=panel, hidden=hidden
        )
        kind = bool if field.annotation is bool else list[str] if name in repeating else str
        flags[name] = Annotated[kind | None, option]
    return flags
