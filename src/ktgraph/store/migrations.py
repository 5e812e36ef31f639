"""Manifests of earlier formats, as this version would have written them."""

from typing import Any

from ktgraph.models.layout import OUTPUT, BackboneSpec


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    manifest = _from_2(manifest) if manifest["format"] < 3 else manifest
    manifest = _from_3(manifest) if manifest["format"] < 4 else manifest
    return _from_4(manifest) if manifest["format"] < 5 else manifest


def migrated_weights[Tensors](weights: dict[str, Tensors]) -> dict[str, Tensors]:
    """Before format 4, a model had one backbone and one member."""
    if any(name.startswith("members.") for name in weights):
        return weights
    moved = {"backbone": "backbones.0", "standardise": "members.0.standardise.0"}

    def renamed(first: str, dot: str, rest: str) -> str:
        return moved.get(first, f"members.0.{first}") + dot + rest

    return {renamed(*name.partition(".")): value for name, value in weights.items()}


def _from_4(manifest: dict[str, Any]) -> dict[str, Any]:
    """A task's options are only those that were given, and no scenes were looked for."""
    if not (tasks := manifest.get("search", {}).get("data_sets")):
        return manifest
    tasks = [each | {"options": {"copies": "pixels"} | each["options"]} for each in tasks]
    return manifest | {"search": manifest["search"] | {"data_sets": tasks}}


def _from_3(manifest: dict[str, Any]) -> dict[str, Any]:
    if not (old := manifest.get("classifier")):
        return manifest
    backbones = [old["backbone"]] if old["backbone"] else []
    layers = [(BackboneSpec(**each).key, OUTPUT, 0, old["inputs"]) for each in backbones]
    member = {"model": old["model"], "inputs": old["inputs"], "layers": layers, "probe": old.get("probe")}
    layout = {"channels": old["channels"], "backbones": backbones, "layers": [OUTPUT], "members": [member]}
    return manifest | {"classifier": layout}


def _from_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 differs from 2 only in settings that it lacks."""
    settings = manifest["settings"]
    return manifest | {
        "settings": settings
        | {"methods": settings.get("methods") or list(manifest.get("known_methods", {}).values())}
        | {"preparation": {"frame": "stretch", "resizing": "pillow"}},
        "data": manifest["data"]
        | {"options": manifest["data"]["options"] | {"literal": True, "copies": "bytes"}},
        # These hashes covered less. Resuming stores new ones.
        "dependencies": {k: v for k, v in manifest["dependencies"].items() if not k.startswith("code that ")},
        # Format 1's EMA nodes taught on averaged batch-norm statistics, which is worse than no teacher.
        "has_outdated_ema": not settings.get("ema_on_batch_statistics"),
    }
