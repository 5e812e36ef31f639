"""Makes a function a command, with `--json` and with options that `config.options` declares."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from ktgraph.cli.output import print_json
from ktgraph.config.checks import Option
from ktgraph.config.options import SearchOptions
from ktgraph.config.plugins import load_plugins

Output = Iterator[Any]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
EVERY_OPTION = SearchOptions.__annotations__
DATA_FORMS = "A folder, table, archive or npz file, hf:OWNER/NAME, or digits."


def argument(metavar: str, help: str | None = None, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help, show_default=False)


def option(name: str, metavar: str | None, help: str, default: Any = None) -> Any:
    """Of one command alone. With no `metavar` it is a switch, and with a `default` of `...` it is required."""
    return typer.Option(False if metavar is None else default, name, metavar=metavar, help=help)


def command(*groups: type | str) -> Callable[[Callable[..., Output]], Callable[..., None]]:
    """Each group is a class of options or the name of one. Those that were given arrive as `**options`.

    The command yields its result, which `--json` prints. Otherwise it goes on, and puts the result in words.
    """
    declared: dict[str, Any] = {}
    for group in groups:
        declared |= {group: EVERY_OPTION[group]} if isinstance(group, str) else group.__annotations__

    def decorate(function: Callable[..., Output]) -> Callable[..., None]:
        @functools.wraps(function)
        def call(as_json: bool, **arguments: Any) -> None:
            load_plugins(arguments.pop("plugin", None) or ())
            given = {name: v for name, v in arguments.items() if not (name in declared and v in (None, []))}
            for result in function(**given):
                if as_json:
                    print_json(result)
                    break

        parameters = inspect.signature(function, eval_str=True).parameters.values()
        own = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each.kind != each.VAR_KEYWORD]
        own.append(
            inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)
        )
        added = [_parameter(name, each.__origin__, *each.__metadata__) for name, each in declared.items()]
        call.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return call

    return decorate


def _parameter(name: str, kind: Any, option: Option) -> inspect.Parameter:
    def number(text: str) -> Any:
        """Typer's own message leaves out the value."""
        try:
            return kind(text)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number, such as 0.05"
            raise typer.BadParameter(f"{text!r} must be {wanted}.") from None

    kind = list[str] if option.repeats else kind if kind in (int, float, bool) else str
    help, parser = option.help + " Repeatable." * option.repeats, number if kind in (int, float) else None
    annotation = Annotated[kind | None, typer.Option(metavar=option.metavar, help=help, parser=parser)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


STUDY = argument("STUDY", "A study's folder.")
