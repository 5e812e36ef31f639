"""Settings that suit the data and the machine, for whatever the user left unsaid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ktgraph.augmentations import choose_augmentations
from ktgraph.data import Dataset
from ktgraph.graph import RUN_PREFIX
from ktgraph.models import MODELS, SCRATCH_SUFFIX, TIMM_PREFIX, find_model
from ktgraph.settings import METRICS, NO_BACKBONE, Settings
from ktgraph.training.hardware import choose_device, has_fast_bf16
from ktgraph.training.published import load_backbone, native_side
from ktgraph.training.run import Run
from ktgraph.training.workshop import Workshop

PHOTO_SIDE = 64  # larger images are photos, and get a backbone
DEFAULT_BACKBONE = "vit_small_patch16_224.augreg_in21k"
BACKBONE_SIDE = 192
PUBLISHED_SIDE = 128
DEFAULT_HEAD = "linear"
EMBEDDING_HEAD = "mlp"  # a self-supervised edge needs a layer below the classifier
FEW_LABELS = 500
FEWEST_DRAWS = 3  # two weak views, or a consistency loss between them would always be zero, and a strong one


def resolve(
    given: Mapping[str, Any], data: Dataset, models: Sequence[str] = (), *, embeds: bool = False
) -> Workshop:
    """The length and the pool are fitted later.

    `models` are those that the graph or the space names itself, and it `embeds` if it has self-supervised edges.
    """
    named = [*given.get("aux_models", ()), *models]
    backbone, side, decoded_size = backbone_and_sizes(given, data, models)
    head = EMBEDDING_HEAD if embeds else DEFAULT_HEAD
    model = given.get("model", head if backbone != NO_BACKBONE else _from_scratch(data))
    device = choose_device(given.get("device"))
    fastest = given.get("precision", "bf16" if has_fast_bf16(device) else "fp32")
    augmentations = default_augmentations(given, data, models)
    large = max(decoded_size) > PHOTO_SIDE and find_model(model).reads == "pixels" and device == "cpu"
    settings = Settings(
        model=model,
        aux_models=given.get("aux_models", ()),
        backbone=backbone,
        image_size=side,
        decoded_size=decoded_size,
        preparation=data.preparation,
        flip="flip" in augmentations,
        no_augment=given.get("no_augment", ()),
        augmentations=augmentations,
        pool_size=given.get("pool_size"),
        draws=given.get("draws", FEWEST_DRAWS),
        metric=given.get("metric", METRICS[0]),
        steps=given.get("steps", 1),
        batch_size=given.get("batch_size", 16 if large else 64),
        pool_ratio=given.get("pool_ratio", 2),
        lr=given.get("lr", find_model(model).lr),
        weight_decay=given.get("weight_decay", weight_decay(model, data)),
        seed=given.get("seed", 0),
        precision=fastest,
        backbone_precision=fastest,
        device=device,
        checkpoint_every=given.get("checkpoint_every", 60.0),
        ema=given.get("ema", False),
        # Averaged statistics do not fit averaged weights, and a teacher that uses them can be worse than none.
        ema_on_batch_statistics=True,
    )
    workshop = open_workshop(settings, data, _teachers(named))
    for name in (model, *named):
        workshop.require(name)
    workshop.settings = replace(
        settings, precision=given.get("precision", workshop.fastest_precision([model, *named]))
    )
    return workshop


def open_workshop(settings: Settings, data: Dataset, teachers: Sequence[str]) -> Workshop:
    backbone = (
        None if settings.backbone == NO_BACKBONE else load_backbone(settings.backbone, settings.image_size)
    )
    workshop = Workshop(settings, data.classes, data.channels, backbone)
    for folder in teachers:
        workshop.add_teacher(folder)
    return workshop


def default_augmentations(
    given: Mapping[str, Any], data: Dataset, models: Sequence[str] = ()
) -> tuple[str, ...]:
    """A user's next files may have another shape. A backbone copes with that, and a network must learn to."""
    backbone, _, size = backbone_and_sizes(given, data, models)
    is_head = backbone != NO_BACKBONE and _is_head(given.get("model", DEFAULT_HEAD))
    return choose_augmentations(data.channels, max(size), given, reframes=data.is_files and not is_head)


def weight_decay(model: str, data: Dataset) -> float:
    """Ten times the usual helps `tiny` with a hundred labels, and harms it with thousands."""
    return 5e-3 if model == "tiny" and data.counts["labelled"] <= FEW_LABELS else 5e-4


def full_length(workshop: Workshop, data: Dataset) -> int:
    """The steps that a run takes when time is no object."""
    settings = workshop.settings
    batches = data.counts["labelled"] / settings.batch_size
    if workshop.model(settings.model).reads != "pixels":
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


def _from_scratch(data: Dataset) -> str:
    return "tiny" if max(data.native_size) < 24 else "resnet32"


def _teachers(models: Sequence[str]) -> list[str]:
    return [name.removeprefix(RUN_PREFIX) for name in models if name.startswith(RUN_PREFIX)]


def _is_head(name: str) -> bool:
    return name in MODELS and MODELS[name].reads != "pixels"


def _is_photos(data: Dataset) -> bool:
    return max(data.native_size) > PHOTO_SIDE


def _brought(given: Mapping[str, Any], models: Sequence[str]) -> dict[str, Any]:
    """A teacher that is a head brings its backbone, so that it reads cached features instead of pixels."""
    for run in map(Run, _teachers([*given.get("aux_models", ()), *models])):
        if run.manifest["classifier"]["backbone"]:
            return {name: run.manifest["settings"][name] for name in ("backbone", "image_size")}
    return {}


def choose_backbone(given: Mapping[str, Any], data: Dataset, models: Sequence[str] = ()) -> str:
    """Heads need one, and photos get one unless every node is already known to read pixels."""
    brought = _brought(given, models)
    has_heads = bool(brought) or any(
        map(_is_head, [given.get("model", ""), *given.get("aux_models", ()), *models])
    )
    if not has_heads and "model" in given and "aux_models" in given:
        return NO_BACKBONE
    usual = DEFAULT_BACKBONE if has_heads or _is_photos(data) else NO_BACKBONE
    return given.get("backbone", brought.get("backbone", usual))


def backbone_and_sizes(
    given: Mapping[str, Any], data: Dataset, models: Sequence[str] = ()
) -> tuple[str, int, tuple[int, int]]:
    """The backbone, the side that `--image-size` stands for, and the size that images are decoded to."""
    backbone, model = choose_backbone(given, data, models), given.get("model", DEFAULT_HEAD)
    asked = given.get(
        "image_size", None if "backbone" in given else _brought(given, models).get("image_size")
    )
    if backbone == NO_BACKBONE:
        size = _network_size(asked, data, is_published=model.startswith(TIMM_PREFIX))
        return backbone, max(size), size
    side = asked or native_side(backbone, BACKBONE_SIDE)
    if _is_head(model):  # small images are augmented as they are, and enlarged afterwards
        return (
            backbone,
            side,
            data.native_size if max(data.native_size) <= min(side, PHOTO_SIDE) else (side, side),
        )
    # The backbone reads the target's pixels too, and would gain little from a photo with fewer.
    return (
        backbone,
        side,
        _network_size(asked, data, is_published=model.startswith(TIMM_PREFIX) or _is_photos(data)),
    )


def _network_size(asked: int | None, data: Dataset, *, is_published: bool) -> tuple[int, int]:
    """Published networks shrink an image 32 times, so they need more pixels than ours."""
    if asked or is_published:
        side = asked or (PUBLISHED_SIDE if _is_photos(data) else PHOTO_SIDE)
        return side, side
    return data.default_size
