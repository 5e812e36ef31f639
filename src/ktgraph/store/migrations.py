"""Manifests of earlier formats, as this version would have written them."""

from typing import Any


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    return _from_2(manifest) if manifest["format"] < 3 else manifest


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
