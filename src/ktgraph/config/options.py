"""Every option, declared once for the command line and for Python, and the settings that they resolve to.

An option that has a field of the same name in `Settings` or `Reading` gets there by itself. It is then stored, and
a resume that says otherwise is refused. An option is `Any` where its check takes several forms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated as A
from typing import Any, TypedDict, cast

from ktgraph.config import checks, plugins
from ktgraph.config.checks import NO_BACKBONE, Option, choice, flag, number, switch
from ktgraph.config.images import Preparation, Size
from ktgraph.graph.graph import MAX_NODES, PAIR
from ktgraph.graph.nodes import ALL
from ktgraph.models.layout import OUTPUT
from ktgraph.models.registry import Model, find_model, is_head, is_solved
from ktgraph.space.named import SpaceLike
from ktgraph.utils.errors import InputError, one_of

METRICS, COPIES = ("balanced-accuracy", "accuracy"), ("scenes", "pixels", "bytes")
FEWEST_CACHED_VIEWS = 3  # a strong one, and two weak ones, or a loss between weak views would always be zero
MAY_CHANGE = ("device", "checkpoint_every", "keep_splits")  # on a resume
Device = A[str, Option("cpu, cuda, cuda:N or mps. Default: a GPU if there is one.", "NAME")]


class ReadingOptions(TypedDict, total=False):
    exclude: A[Sequence[str], Option("Files and folders to leave out.", "GLOB", checks.texts, repeats=True)]
    class_depth: A[
        Any, Option("The folder level of the classes, 1 by default; `1,2` joins two.", "N", checks.counts)
    ]
    path_column: A[str, Option("A table's column of images, by name or, with no header, by number.", "NAME")]
    label_column: A[str, Option("A table's column of labels.", "NAME")]
    split_column: A[str, Option("A table's column of splits.", "NAME|none")]
    group_column: A[str, Option("A table's column of groups.", "NAME|none")]
    encoding: A[str, Option("Of a table. Default: UTF-8, UTF-16 or cp1252.", "NAME", checks.encoding_name)]
    literal: A[bool, switch("Take names as they are written: merge no classes, guess no splits or masks.")]


class GroupingOptions(ReadingOptions, total=False):
    group_by: A[str, Option("Keep related images on one side of every split.", "folder|REGEX")]
    copies: A[str, choice("Keep together photos of one scene (default), picture or file.", *COPIES)]


class SplitOptions(GroupingOptions, total=False):
    unlabelled: A[Any, Option("More images for the pool; `none` says that every folder is a class.", "PATH")]
    val: A[int, number("The number of validation images.", 1)]
    split_seed: A[int, number("The seed of the splits and of the labelled subset.", 0)]


class DataOptions(SplitOptions, total=False):
    labels: A[int, number("Keep this many labels, stratified, and hide the rest.", 1)]
    even_labels: A[bool, switch("Give each class the same share of --labels, whatever its size.")]


class RecipeOptions(TypedDict, total=False):
    metric: A[str, choice("What a score is.", *METRICS)]
    model: A[Any, Option("The model to deliver, such as resnet32 or timm:NAME.", "NAME", checks.model_name)]
    aux_models: A[Any, Option("Other nodes' models; also `ema` and `run:FOLDER`.", "A,B", checks.model_names)]
    backbone: A[
        Any,
        Option(
            "Frozen timm models, or their folders. Default: up to three.", "A,B|none", checks.backbone_names
        ),
    ]
    image_size: A[int, number("The side, in pixels, that the model or its backbone sees.", 4, 1024)]
    flip: A[bool, switch("Flip images left to right. Default: colour images, if it keeps their classes.")]
    augment: A[Sequence[str], Option("Augmentations to keep on in any case.", "A,B", checks.augmentations)]
    no_augment: A[Sequence[str], Option("Augmentations to turn off.", "A,B", checks.augmentations)]
    pool_size: A[int, number("The most unlabelled images to use. Default: what fits the time.", 0)]
    screen_pool: A[
        bool, switch("Leave out unlabelled images that are unlike all labelled ones. Default: on.")
    ]
    draws: A[int, number("Views of each image whose backbone features are cached.", 1, 64)]
    steps: A[int, number("The length of a full run.", 1, 10_000_000)]
    batch_size: A[int, number("Labelled images a step.", 2, 16_384)]
    pool_ratio: A[int, number("Pool images to each labelled one.", 1, 64)]
    optimiser: A[str, Option("How nodes take their steps. Default: what suits the model.", "sgd|muon|adamw")]
    grow_images: A[bool, switch("Start a ResNet on smaller images. Default: with muon, on a CPU.")]
    lr: A[float, number("The target's learning rate.", 1e-12, whole=False)]
    weight_decay: A[float, number("The optimiser's weight decay.", 0, whole=False)]
    ema: A[bool, switch("Score and deliver a moving average of the target's weights.")]
    seed: A[int, number("The seed of weights, batches, augmentation and the search's choices.", 0, 2**53)]
    device: Device
    precision: A[str, choice("Default: the fastest. int8 is for backbones.", "auto", "fp32", "bf16", "int8")]
    checkpoint_every: A[Any, Option("How often to save. Default: 60s.", "TIME", checks.seconds)]
    plugin: A[Any, Option("Your own models, gates, losses and methods.", "FILE.py", checks.texts, True)]


class PickOptions(GroupingOptions, total=False):
    unlabelled: A[Any, Option("More images to choose among.", "PATH")]
    backbone: A[
        Any, Option("What images are compared by, with no --model.", "A,B|none", checks.backbone_names)
    ]
    pool_size: A[int, number("The most unlabelled images to choose among. Default: 2,000.", 1, 10_000)]
    device: Device


class TrainOptions(DataOptions, RecipeOptions, total=False):
    keep_splits: A[Any, Option("A run or study whose images keep their splits.", "FOLDER", checks.absolute)]
    max_latency: A[
        Any, Option("The longest that the model may take over one image here.", "20ms", checks.latency)
    ]
    max_size: A[Any, Option("The largest that the model's weights may be.", "30MB", checks.size)]


class StrategyOptions(TypedDict, total=False):
    space: A[SpaceLike, Option("A space file, or a name that `ktgraph space` lists.", "NAME|FILE")]
    nodes: A[int, number("Networks in a graph, the target included.", 1, MAX_NODES)]
    keep: A[Any, Option("Keep only these values of a choice.", "CHOICE=V1,V2", checks.restrictions, True)]
    budget: A[Any, Option("Wall-clock time for each search or round: 90s, 30m, 8h.", "TIME", checks.seconds)]
    trials: A[int, number("Distinct graphs in each search or round, known methods included.", 1)]
    strategy: A[str, Option("How graphs are chosen: auto, random, asha, tpe or exhaustive.", "NAME")]
    finals: A[int, number("Fresh seeds for each finalist; 0 skips the finals.", 0)]
    rounds: A[int, number("Narrow the space unattended, for up to this many rounds.", 1)]


class SurveyOptions(TypedDict, total=False):
    survey: A[
        int, number("Random draws that the round should have. In a study that exists, run only those.", 0)
    ]


class PlacementOptions(TypedDict, total=False):
    workers: A[int, number("Processes that train on this machine. Default: what is fastest.", 1)]
    ray: A[str, Option("Train on this Ray cluster; `auto` finds one on this machine.", "ADDRESS")]


class SearchOptions(StrategyOptions, SurveyOptions, PlacementOptions, TrainOptions, total=False):
    start_from: A[Any, Option("An earlier study, whose leaders are tried first.", "STUDY", checks.absolute)]
    tasks: A[Any, Option("Score each graph on all the data sets and label counts in this file.", "FILE")]
    prior: A[
        Any,
        Option(
            "A study of many tasks, in place of ktgraph's own findings.", "STUDY|none", checks.path_or_none
        ),
    ]


class CompareOptions(StrategyOptions, PlacementOptions, SplitOptions, RecipeOptions, total=False):
    methods: A[Any, Option("Known methods, graph files, `searched` and `searched-N`. Default: known.", "A,B")]
    labels: A[Any, Option("A label count for each column. Default: the data's own.", "N,M", checks.counts)]
    seeds: A[int, number("Trainings of a cell. Each adds 1 to --seed and --split-seed. Default: 3.", 1, 1000)]


@dataclass(frozen=True)
class Settings:
    """Everything that decides a training's arithmetic, apart from the graph and the data."""

    model: str
    backbone: str  # several are joined with commas
    image_size: int  # the side that the backbone sees or, without one, the longer decoded side
    decoded_size: Size
    preparation: Preparation
    augmentations: tuple[str, ...]
    lr: float  # the target's
    weight_decay: float
    precision: str
    backbone_precision: str  # a backbone gains from bf16 even where its heads do not
    device: str
    aux_models: tuple[str, ...] = ()
    no_augment: tuple[str, ...] = ()
    pool_size: int | None = None
    draws: int = FEWEST_CACHED_VIEWS
    metric: str = METRICS[0]
    steps: int = 1
    batch_size: int = 64
    pool_ratio: int = 2
    optimiser: str = "sgd"
    grow_images: bool = False
    ema: bool = False
    seed: int = 0
    checkpoint_every: float = 60.0
    cross_validate: bool = False
    methods: tuple[str, ...] = ()  # those that a search trains; with none named, all that use labels

    layers: tuple[str, ...] = (OUTPUT,)  # of each backbone, whose features are computed
    target_backbones: str = ALL  # those that the limits leave to the delivered model; the others only teach
    fills_frames: bool = False  # the backbones after the first stretch each image over its grey bars
    teaching_size: Size | None = None  # that images are also decoded to, for backbones that only teach
    screen_pool: bool = False
    fits_networks: bool = False  # one that was made for another size of image is fitted to these images
    predicts_fast: bool = False  # on many images, `predict` may run the backbones in bf16 or int8
    has_blended_target: bool = False
    max_latency: float | None = None  # seconds
    max_size: float | None = None  # bytes

    @property
    def is_solved(self) -> bool:
        """No node takes steps."""
        return is_solved(self.model) and self.steps == 1

    @property
    def scores_features(self) -> bool:
        """A head may answer for the validation and test images, so they need features too."""
        return is_head(self.model) or self.has_blended_target

    @property
    def network_side(self) -> int | None:
        return max(self.decoded_size) if self.fits_networks else None

    @property
    def backbones(self) -> list[str]:
        return [] if self.backbone == NO_BACKBONE else checks.backbone_list(self.backbone)

    def lr_of(self, model: Model) -> float:
        """A head, a fine-tuned network and one trained from scratch keep the ratio of their defaults."""
        return self.lr * (model.lr / find_model(self.model).lr)

    def batch_of(self, tensor: str) -> int:
        return self.batch_size * {"labelled": 1, PAIR: 2 * self.pool_ratio}.get(tensor, self.pool_ratio)


@dataclass(frozen=True)
class Reading:
    exclude: Sequence[str] = ()
    class_depth: Sequence[int] = ()
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    literal: bool = False
    # The rest follow from what the data is wanted for.
    labelled: bool = True
    apart: str | None = None  # a folder inside the data that is not part of it
    doubts_large_classes: bool = False
    is_pile: bool = False  # images that are in no class are unlabelled, and are not left out
    known_classes: Sequence[str] = ()  # of the model that is to be scored


def checked[Given: Mapping[str, Any]](kind: type[Given], options: Mapping[str, Any]) -> Given:
    """The options that were given, in the form that settings have. Plugins are loaded."""
    declared = kind.__annotations__
    given = {one_of("option", name, declared): value for name, value in options.items() if value is not None}
    plugins.load_plugins(checks.texts("--plugin", given.pop("plugin", ())))
    checks.require_distinct_names([given.get("model"), *checks.listed(given.get("aux_models", ()))])
    if given.get("precision") == "auto":
        del given["precision"]
    check = {name: declared[name].__metadata__[0].check for name in given}
    found = {name: check[name](flag(name), value) for name, value in given.items()}
    return cast(Given, {name: value for name, value in found.items() if name != "keep" or value})


def only(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `kind` declares."""
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def refuse_conflicts(folder: Path, given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Resuming keeps what was stored. An option that says otherwise is refused by name."""

    def plain(value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    conflicts = [
        f"{flag(name)} was {plain(stored[name])!r} and is now {plain(value)!r}"
        for name, value in given.items()
        if name in stored and name not in MAY_CHANGE and plain(stored[name]) != plain(value)
    ]
    if conflicts:
        raise InputError(
            f"{folder} was started with other settings: {'; '.join(conflicts)}. "
            "Repeat the earlier ones to resume it, or name a new --out."
        )
