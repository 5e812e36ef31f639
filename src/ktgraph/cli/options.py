"""The options that several commands share, declared once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def _number_parser(kind: type) -> Callable[[str], Any]:
    """Typer's own message leaves out the value."""

    def parse(text: str) -> Any:
        try:
            return kind(text)
        except ValueError:
            wanted = "a whole number" if kind is int else "a number, such as 0.05"
            raise typer.BadParameter(f"{text!r} must be {wanted}.") from None

    return parse


def _option(kind: Any, help: str, metavar: str | None = None, *names: str) -> Any:
    parser = _number_parser(kind) if kind in (int, float) else None
    return Annotated[
        kind | None, typer.Option(*names, metavar=metavar, help=help, show_default=False, parser=parser)
    ]


EXCLUDE = {"exclude": _option(list[str], "Leave out the files and folders that match. Repeatable.", "GLOB")}
READING = {
    **EXCLUDE,
    "class_depth": _option(
        str, "The level of folders that names the classes; `1,2` joins two. Default: 1.", "N"
    ),
    "path_column": _option(str, "A table's column of images, by name or, with no header, by number.", "NAME"),
    "label_column": _option(str, "A table's column of labels.", "NAME"),
    "split_column": _option(str, "A table's column of splits.", "NAME|none"),
    "group_column": _option(str, "A table's column of groups.", "NAME|none"),
    "encoding": _option(str, "A table's encoding. Default: UTF-8, UTF-16 or cp1252.", "NAME"),
    "literal": _option(
        bool, "Take names as they are written: merge no classes, guess no splits or masks.", None, "--literal"
    ),
    "group_by": _option(str, "Keep related images on one side of every split.", "folder|REGEX"),
    "copies": _option(str, "What makes two images copies. Default: pixels.", "pixels|bytes"),
}
DATA = {
    "unlabelled": _option(str, "More images for the pool; `none` says that every folder is a class.", "PATH"),
    "labels": _option(int, "Keep this many labels, stratified, and hide the rest.", "N"),
    "val": _option(int, "The number of validation images.", "N"),
    "split_seed": _option(int, "The seed of the splits and of the labelled subset.", "N"),
    **READING,
}
VIEWS = {
    "image_size": _option(int, "The side, in pixels, that the model or its backbone sees.", "N"),
    "flip": _option(
        bool,
        "Flip images left to right. Default: colour images, if it keeps their classes.",
        None,
        "--flip/--no-flip",
    ),
    "augment": _option(str, "Augmentations to use even if they seem to confuse the classes.", "A,B"),
    "no_augment": _option(str, "Augmentations to turn off, such as colour,solarize.", "A,B"),
    "backbone": _option(str, "A frozen timm model or weights folder. Default: one for photos.", "NAME|none"),
}
PLUGIN = {"plugin": _option(list[Path], "Your own models, gates, losses and methods. Repeatable.", "FILE.py")}
AUX_MODELS = {"aux_models": _option(str, "The auxiliary nodes' models; also `ema` and `run:FOLDER`.", "A,B")}
MODEL = {"model": _option(str, "The model to deliver: tiny, resnet32, wrn28_2, linear, timm:NAME, …", "NAME")}
DEVICE = {"device": _option(str, "cpu, cuda or cuda:N. Default: a GPU if there is one.", "NAME")}
SEED = {"seed": _option(int, "The seed of weights, batches, augmentation and the search's draws.", "N")}
TRAINING = {
    **DATA,
    "keep_splits": _option(Path, "An earlier run or study, whose images keep their splits.", "FOLDER"),
    "metric": _option(str, "What a score is.", "balanced-accuracy|accuracy"),
    **MODEL,
    **AUX_MODELS,
    **VIEWS,
    "pool_size": _option(int, "The most unlabelled images to use. Default: what fits the time.", "N"),
    "draws": _option(int, "Views of each image whose backbone features are cached.", "N"),
    "steps": _option(int, "The length of a full run.", "N"),
    "batch_size": _option(int, "Labelled images a step.", "N"),
    "pool_ratio": _option(int, "Pool images to each labelled one.", "N"),
    "lr": _option(float, "The target's learning rate.", "X"),
    "weight_decay": _option(float, "SGD's weight decay.", "X"),
    "ema": _option(
        bool, "Score and deliver a moving average of the target's weights.", None, "--ema/--no-ema"
    ),
    **SEED,
    **DEVICE,
    "precision": _option(str, "Default: bf16 where it is faster.", "auto|fp32|bf16"),
    "checkpoint_every": _option(str, "How often to save. Default: 60s.", "TIME"),
    **PLUGIN,
}
NODES = {"nodes": _option(int, "Networks in a graph, the target included.", "N")}
LIMITS = {
    "budget": _option(str, "Wall-clock time for the current round: 90s, 30m, 8h.", "TIME"),
    "trials": _option(int, "Distinct graphs in the current round, known methods included.", "N"),
    "strategy": _option(str, "How graphs are chosen.", "auto|random|asha|tpe|exhaustive"),
    "finals": _option(int, "Fresh seeds for each finalist; 0 skips the finals.", "N"),
}
WORKERS = {
    "workers": _option(int, "Processes that train on this machine. Default: what is fastest.", "N"),
    "ray": _option(str, "Train on this Ray cluster; `auto` finds one on this machine.", "ADDRESS"),
}
START_FROM = {"start_from": _option(Path, "An earlier study, whose leaders are tried first.", "STUDY")}
SEARCH = {
    "space": _option(str, "A space file, or a name that `ktgraph space` lists.", "NAME|FILE"),
    **NODES,
    "keep": _option(list[str], "Keep only these values of a choice. Repeatable.", "CHOICE=V1,V2"),
    **LIMITS,
    **WORKERS,
    "rounds": _option(int, "Narrow the space unattended, for up to this many rounds.", "N"),
}
COMPARISON = {
    "methods": _option(
        str,
        "Known methods, graph files, `searched` and `searched-N` (N nodes). Default: the known ones.",
        "A,B",
    ),
    "labels": _option(str, "Label counts, one for each column. Default: the data's own labels.", "N,M"),
    "seeds": _option(
        int, "Trainings of each cell; each moves --seed and --split-seed by one. Default: 3.", "N"
    ),
    **{name: option for name, option in TRAINING.items() if name not in ("labels", "keep_splits")},
    **SEARCH,
    "budget": _option(str, "Wall-clock time for each search: 90s, 30m, 8h.", "TIME"),
    "trials": _option(int, "Distinct graphs in each search, known methods included.", "N"),
}


def taking(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Add shared options to a command. It gets those that were given as `**options`."""
    shared = {name: annotation for group in groups for name, annotation in group.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**arguments: Any) -> None:
            command(**{name: v for name, v in arguments.items() if not (name in shared and v in (None, []))})

        parameters = inspect.signature(command, eval_str=True).parameters.values()
        own = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in shared.items()
        ]
        call.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return call

    return decorate
