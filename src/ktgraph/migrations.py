"""Manifests of earlier formats, as this version would have written them."""

from typing import Any


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    return _from_2(manifest) if manifest["format"] < 3 else manifest


def _from_2(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 3 stores how images were read and prepared, which before had only one way."""
    preparation = {
        "frame": "stretch",
        "integer_levels": None,
        "float_levels": None,
        "background": 255,
        "resizing": "pillow",
    }
    options = manifest["data"]["options"] | {"literal": True, "copies": "bytes"}
    # These hashes covered less. Resuming stores new ones.
    dependencies = {k: v for k, v in manifest["dependencies"].items() if not k.startswith("code that ")}
    return manifest | {
        "settings": manifest["settings"] | {"preparation": preparation},
        "data": manifest["data"] | {"options": options},
        "dependencies": dependencies,
    }
