"""Options resolved into settings, with defaults that suit the data and the machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ktgraph.config.checks import backbone_list
from ktgraph.config.images import Size, choose_augmentations
from ktgraph.config.options import NO_BACKBONE, RecipeOptions, Settings, only
from ktgraph.data.dataset import Dataset
from ktgraph.devices.kinds import Device, choose_device, device_named
from ktgraph.engine.costs import Costs
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.growth import SMALLEST_SIDE
from ktgraph.engine.optimisers import OPTIMISERS
from ktgraph.engine.trial import trial_steps
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import ALL, NOT_MODELS, READS, RUN_PREFIX, joined
from ktgraph.models.backbones import Backbone, is_to_be_had, load_backbone, native_side
from ktgraph.models.layout import LAYERS, OUTPUT
from ktgraph.models.registry import TIMM_PREFIX, find_model, is_head, is_published, is_solved
from ktgraph.space.space import Space
from ktgraph.store.results import RunFolder
from ktgraph.utils.errors import InputError, one_of

PHOTO_SIDE = 64  # larger images are photos, and get a backbone
SMALLEST_FOR_BACKBONES = 24  # pixels
# A small budget drops the last first. The first is also the one that earlier versions downloaded.
DEFAULT_BACKBONES = (
    "vit_small_patch16_224.augreg_in21k",
    "convnext_tiny.fb_in22k",
    "vit_small_patch14_dinov2.lvd142m",
)
BACKBONE_SIDE, PUBLISHED_SIDE = 192, 128
DEFAULT_HEAD = "linear"  # of those that take steps
EMBEDDING_HEAD = "mlp"  # a self-supervised edge needs a layer below the classifier
FEW_LABELS = 500


class Needs(NamedTuple):
    """What the graphs, or a space, name themselves."""

    models: Sequence[str] = ()
    embeds: bool = False  # there are self-supervised edges
    backbones: Sequence[str] = ()
    has_inner_layers: bool = False

    @classmethod
    def of(cls, sources: Sequence[Graph | Space], models: Sequence[str], *, embeds: bool) -> Self:
        backbones, layers = (
            list(
                dict.fromkeys(
                    name for each in sources for names in each.values(key) for name in joined(names)
                )
            )
            for key in READS
        )
        named = [name for name in backbones if name != ALL and not name.isdecimal()]
        return cls(models, embeds, named, bool(set(layers) - {OUTPUT}))


NO_NEEDS = Needs()


@dataclass(frozen=True)
class Setup:
    """Settings, with the models that they name. Each step of planning gives a new one."""

    settings: Settings
    models: ModelFactory
    backbones: tuple[Backbone, ...]
    backbone_slowness: float = 1.0  # their measured time over the estimate, where a budget depends on it
    takes_steps: bool = True  # some node does
    may_change_backbones: bool = False  # they are the default ones

    @classmethod
    def of(cls, settings: Settings, data: Dataset, loaded: Mapping[str, Backbone] | None = None) -> Self:
        def backbone(name: str) -> Backbone:
            side = settings.image_size if len(names) == 1 else native_side(name, settings.image_size)
            known, fills = (loaded or {}).get(name), settings.fills_frames and name != names[0]
            if known and (known.spec.size, known.spec.fills) == (side, fills):
                return known
            return load_backbone(name, side, settings.layers, fills=fills)

        names, shape = settings.backbones, (*settings.decoded_size, data.channels)
        backbones = tuple(map(backbone, names))
        if len({each.spec.key for each in backbones}) < len(backbones):
            raise InputError(f"--backbone: two of {settings.backbone} have the same weights.")
        return cls(settings, ModelFactory(data.classes, shape, backbones, settings.network_side), backbones)

    @property
    def costs(self) -> Costs:
        return Costs(self.models, self.settings)

    def feature_seconds(self, passes: int) -> float:
        return self.backbone_slowness * self.costs.feature_seconds(passes)

    def changed(self, **settings: Any) -> Self:
        return replace(self, settings=replace(self.settings, **settings))

    def with_backbones(self, names: Sequence[str], data: Dataset, **settings: Any) -> Self:
        loaded = dict(zip(self.settings.backbones, self.backbones, strict=True))
        new = Setup.of(self.changed(backbone=",".join(names), **settings).settings, data, loaded)
        new.models.profiles(RUN_PREFIX + folder for folder in self.models.teachers)
        return replace(self, settings=new.settings, models=new.models, backbones=new.backbones)


def resolve(given: RecipeOptions, data: Dataset, needs: Needs = NO_NEEDS) -> Setup:
    """The length, the pool and the number of default backbones are fitted later."""
    one_of("--optimiser", given.get("optimiser", Settings.optimiser), OPTIMISERS)
    models, embeds = needs.models, needs.embeds
    if needs.backbones and "backbone" not in given:
        given = {**given, "backbone": ",".join(needs.backbones)}
    backbone, side, decoded_size = backbone_and_sizes(given, data, models)
    if is_default := backbone == ",".join(DEFAULT_BACKBONES) and "backbone" not in given:
        backbone = ",".join(available_backbones() or DEFAULT_BACKBONES[:1])  # loading it says what went wrong
    from_scratch = "tiny" if max(data.native_size) < 24 else "resnet32"
    head = EMBEDDING_HEAD if embeds else DEFAULT_HEAD
    model = given.get("model", from_scratch if backbone == NO_BACKBONE else head)
    device = device_named(name := choose_device(given.get("device"), trial_steps))
    precision = given.get("precision", device.backbone_precision())
    device.require(precision)
    is_slow = max(decoded_size) > PHOTO_SIDE and not find_model(model).is_head and device.is_host
    named = [name for name in (model, *given.get("aux_models", ()), *models) if name not in NOT_MODELS]
    runs = [
        RunFolder(name.removeprefix(RUN_PREFIX)).settings for name in named if name.startswith(RUN_PREFIX)
    ]
    heads = [name for name in (*named, *(run.model for run in runs)) if is_head(name)]
    # Only heads that take steps gain from further views, and without those every layer is cheap to keep.
    has_views = backbone == NO_BACKBONE or embeds or not all(map(is_solved, heads))
    has_inner_layers = needs.has_inner_layers or not has_views or any(map(is_solved, heads))
    # Bars waste a backbone's view. But where all images have one shape, a stretched one would mislead the head.
    is_varied = data.has_many_shapes and max(data.native_size) > PHOTO_SIDE
    # Backbones that only teach see the photos as they would for a head, so that both share the cached features.
    only_teach = (
        not (is_head(model) or has_views or runs or "image_size" in given)
        and max(data.native_size) > PHOTO_SIDE
    )
    fills = (
        is_varied and not has_views and (is_head(model) or only_teach) and len(backbone_list(backbone)) > 1
    )
    # A teacher reads the cached features only if they are made as its own were.
    fills = next((run.fills_frames for run in runs if run.backbone == backbone), fills)
    # Not the images' own size, which moves as more are labelled, and would take the cached features with it.
    is_larger = fills and is_varied and max(data.native_size) > side
    for_heads = (side * 3 // 2,) * 2 if is_larger else (side, side)
    decoded_size = for_heads if is_larger and is_head(model) else decoded_size
    defaults = Settings(
        model=model,
        backbone=backbone,
        image_size=side,
        decoded_size=decoded_size,
        teaching_size=for_heads if only_teach else None,
        preparation=data.preparation,
        augmentations=default_augmentations(given, data, models),
        lr=find_model(model).lr,
        **recipe_for(model, given, data, decoded_size, device),
        precision=precision,
        backbone_precision=precision,
        predicts_fast=precision != "fp32",
        device=name,
        fills_frames=fills,
        screen_pool=True,
        fits_networks=True,
        batch_size=16 if is_slow else Settings.batch_size,
        draws=Settings.draws if has_views else 1,
        layers=LAYERS if has_inner_layers or any(len(run.layers) > 1 for run in runs) else Settings.layers,
    )
    said = only(Settings, {**given, "device": name, "backbone": backbone})
    setup = Setup.of(replace(defaults, **said), data)
    setup = replace(setup, takes_steps=not all(map(is_solved, named)), may_change_backbones=is_default)
    return setup.changed(precision=step_precision(setup, given, named))


def available_backbones() -> list[str]:
    return list(filter(is_to_be_had, DEFAULT_BACKBONES))


def step_precision(setup: Setup, given: RecipeOptions, models: Sequence[str]) -> str:
    """The fastest, unless one was asked for."""
    profiles = setup.models.profiles(models)
    if "precision" in given:
        return "bf16" if given["precision"] == "bf16" else "fp32"
    work, has_depthwise = max(each.work for each in profiles), any(each.has_depthwise for each in profiles)
    return "bf16" if setup.costs.device.bf16_pays(work, has_depthwise) else "fp32"


def default_augmentations(given: RecipeOptions, data: Dataset, models: Sequence[str] = ()) -> tuple[str, ...]:
    """A user's next files may have another shape. A backbone copes with that, and a network must learn to."""
    backbone, _, size = backbone_and_sizes(given, data, models)
    reads_features = backbone != NO_BACKBONE and is_head(given.get("model", DEFAULT_HEAD))
    return choose_augmentations(
        data.channels, max(size), given, reframes=data.is_files and not reads_features
    )


def recipe_for(model: str, given: RecipeOptions, data: Dataset, size: Size, device: Device) -> dict[str, Any]:
    """The settings whose defaults follow from the target's model."""
    is_residual = find_model(model).is_residual
    optimiser = given.get("optimiser", "muon" if is_residual else "sgd")
    # A GPU waits on launching so small a network's kernels, whatever the images' size.
    grows = optimiser == "muon" and is_residual and device.is_host and min(size) >= SMALLEST_SIDE
    # Ten times the usual helps `tiny` with a hundred labels, and harms it with thousands.
    decay = 5e-3 if model == "tiny" and data.counts["labelled"] <= FEW_LABELS else 5e-4
    return {
        "optimiser": optimiser,
        "grow_images": given.get("grow_images", grows),
        "weight_decay": given.get("weight_decay", decay),
    }


def full_length(setup: Setup, data: Dataset) -> int:
    """The steps that a run takes when time is no object."""
    if not setup.takes_steps:
        return 1
    settings = setup.settings
    batches = data.counts["labelled"] / settings.batch_size
    if is_head(settings.model):
        return rounded(min(max(400, 20 * batches), 4000))
    if is_published(settings.model):
        return rounded(max(1000, 20 * batches))
    if settings.model == "tiny":
        return rounded(min(max(100 * max(settings.decoded_size), 20 * batches), 20_000))
    return rounded(max(20_000, 200 * batches))


def rounded(count: float) -> int:
    """Down, to two significant digits."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return int(count) // unit * unit


def backbone_and_sizes(
    given: RecipeOptions, data: Dataset, models: Sequence[str] = ()
) -> tuple[str, int, Size]:
    """The backbone, the side that `--image-size` stands for, and the size that images are decoded to.

    Heads need a backbone, and photos get one unless every node is already known to read pixels. A teacher that is a
    head brings its own, so that it reads cached features instead of pixels.
    """
    named, model = [*given.get("aux_models", ()), *models], given.get("model", DEFAULT_HEAD)
    runs = (RunFolder(name.removeprefix(RUN_PREFIX)) for name in named if name.startswith(RUN_PREFIX))
    brought = next((run.settings for run in runs if run.layout.backbones), None)
    has_heads = brought or any(map(is_head, [given.get("model", ""), *named]))
    is_photos, asked = max(data.native_size) > PHOTO_SIDE, given.get("image_size")
    backbone = given.get("backbone", ",".join(DEFAULT_BACKBONES) if has_heads or is_photos else NO_BACKBONE)
    if brought and "backbone" not in given:
        backbone, asked = brought.backbone, asked or brought.image_size
    if not has_heads and "model" in given and "aux_models" in given:
        backbone = NO_BACKBONE
    # Published networks shrink an image 32 times, so they need more pixels than ours. So does a backbone that
    # reads the target's pixels too.
    if model.startswith(TIMM_PREFIX) or (is_photos and backbone != NO_BACKBONE):
        size = (asked or (PUBLISHED_SIDE if is_photos else PHOTO_SIDE),) * 2
    else:
        size = (asked, asked) if asked else data.default_size
    if backbone == NO_BACKBONE:
        return backbone, max(size), size
    side = asked or (
        native_side(backbone, BACKBONE_SIDE) if len(backbone_list(backbone)) == 1 else BACKBONE_SIDE
    )
    if is_head(model):  # small images are augmented as they are, and enlarged afterwards
        size = data.native_size if max(data.native_size) <= min(side, PHOTO_SIDE) else (side, side)
    return backbone, side, size
