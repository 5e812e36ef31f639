"""Options resolved into settings, with defaults that suit the data and the machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ktgraph.config.images import Size, choose_augmentations
from ktgraph.config.options import NO_BACKBONE, RecipeOptions, Settings, only
from ktgraph.data.dataset import Dataset
from ktgraph.devices.kinds import choose_device, device_named
from ktgraph.engine.costs import Costs
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.optimisers import OPTIMISERS
from ktgraph.graph.nodes import RUN_PREFIX
from ktgraph.models.registry import MODELS, SCRATCH_SUFFIX, TIMM_PREFIX, find_model
from ktgraph.models.timm_models import Backbone, load_backbone, native_side
from ktgraph.store.results import RunFolder
from ktgraph.utils.errors import one_of

PHOTO_SIDE = 64  # larger images are photos, and get a backbone
DEFAULT_BACKBONE = "vit_small_patch16_224.augreg_in21k"
BACKBONE_SIDE, PUBLISHED_SIDE = 192, 128
DEFAULT_HEAD = "linear"
EMBEDDING_HEAD = "mlp"  # a self-supervised edge needs a layer below the classifier
FEW_LABELS = 500


@dataclass(frozen=True)
class Setup:
    """Settings, with the models that they name. Each step of planning gives a new one."""

    settings: Settings
    models: ModelFactory
    backbone: Backbone | None
    backbone_slowness: float = 1.0  # its measured time over the estimate, where a budget depends on it

    @classmethod
    def of(cls, settings: Settings, data: Dataset) -> Self:
        has_backbone = settings.backbone != NO_BACKBONE
        backbone = load_backbone(settings.backbone, settings.image_size) if has_backbone else None
        shape = *settings.decoded_size, data.channels
        return cls(settings, ModelFactory(data.classes, shape, backbone), backbone)

    @property
    def costs(self) -> Costs:
        return Costs(self.models, self.settings)

    def feature_seconds(self, passes: int) -> float:
        return self.backbone_slowness * self.costs.feature_seconds(passes)

    def changed(self, **settings: Any) -> Self:
        return replace(self, settings=replace(self.settings, **settings))


def resolve(
    given: RecipeOptions, data: Dataset, models: Sequence[str] = (), *, embeds: bool = False
) -> Setup:
    """The length and the pool are fitted later.

    `models` are those that the graph or the space names itself, and it `embeds` if it has self-supervised edges.
    """
    one_of("--optimiser", given.get("optimiser", Settings.optimiser), OPTIMISERS)
    backbone, side, decoded_size = backbone_and_sizes(given, data, models)
    from_scratch = "tiny" if max(data.native_size) < 24 else "resnet32"
    head = EMBEDDING_HEAD if embeds else DEFAULT_HEAD
    model = given.get("model", from_scratch if backbone == NO_BACKBONE else head)
    device = device_named(name := choose_device(given.get("device")))
    precision = given.get("precision", "bf16" if device.bf16_pays() else "fp32")
    is_slow = max(decoded_size) > PHOTO_SIDE and not find_model(model).is_head and device.is_host
    defaults = Settings(
        model=model,
        backbone=backbone,
        image_size=side,
        decoded_size=decoded_size,
        preparation=data.preparation,
        augmentations=default_augmentations(given, data, models),
        lr=find_model(model).lr,
        weight_decay=default_weight_decay(model, data),
        precision=precision,
        backbone_precision=precision,
        device=name,
        batch_size=16 if is_slow else Settings.batch_size,
    )
    said = only(Settings, {**given, "device": name, "backbone": backbone})
    setup = Setup.of(replace(defaults, **said), data)
    fastest = fastest_precision(setup, [model, *given.get("aux_models", ()), *models])
    return setup.changed(precision=given.get("precision", fastest))


def fastest_precision(setup: Setup, models: Sequence[str]) -> str:
    profiles = setup.models.profiles(models)
    work, has_depthwise = max(each.work for each in profiles), any(each.has_depthwise for each in profiles)
    return "bf16" if setup.costs.device.bf16_pays(work, has_depthwise) else "fp32"


def default_augmentations(given: RecipeOptions, data: Dataset, models: Sequence[str] = ()) -> tuple[str, ...]:
    """A user's next files may have another shape. A backbone copes with that, and a network must learn to."""
    backbone, _, size = backbone_and_sizes(given, data, models)
    is_head = backbone != NO_BACKBONE and _is_head(given.get("model", DEFAULT_HEAD))
    return choose_augmentations(data.channels, max(size), given, reframes=data.is_files and not is_head)


def default_weight_decay(model: str, data: Dataset) -> float:
    """Ten times the usual helps `tiny` with a hundred labels, and harms it with thousands."""
    return 5e-3 if model == "tiny" and data.counts["labelled"] <= FEW_LABELS else 5e-4


def full_length(settings: Settings, data: Dataset) -> int:
    """The steps that a run takes when time is no object."""
    batches = data.counts["labelled"] / settings.batch_size
    if _is_head(settings.model):
        return rounded(min(max(400, 20 * batches), 4000))
    if settings.model.startswith(TIMM_PREFIX) and not settings.model.endswith(SCRATCH_SUFFIX):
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
    brought = next((run.settings for run in runs if run.layout.backbone), None)
    has_heads = brought or any(map(_is_head, [given.get("model", ""), *named]))
    is_photos, asked = max(data.native_size) > PHOTO_SIDE, given.get("image_size")
    backbone = given.get("backbone", DEFAULT_BACKBONE if has_heads or is_photos else NO_BACKBONE)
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
    side = asked or native_side(backbone, BACKBONE_SIDE)
    if _is_head(model):  # small images are augmented as they are, and enlarged afterwards
        size = data.native_size if max(data.native_size) <= min(side, PHOTO_SIDE) else (side, side)
    return backbone, side, size


def _is_head(name: str) -> bool:
    return name in MODELS and MODELS[name].is_head
