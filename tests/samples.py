"""Small data that can be learnt in a few steps, and the options that make a training quick."""

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

CLASSES = ("ant", "bee", "cow")
QUICK = {
    "model": "tiny",
    "steps": 6,
    "batch_size": 6,
    "pool_ratio": 2,
    "lr": 0.05,
    "weight_decay": 5e-4,
    "precision": "fp32",
    "device": "cpu",
}
SEARCH = QUICK | {"aux_models": "tiny,ema", "finals": 2, "trials": 12}


def images(count, seed=0, side=8, channels=3, contrast=90):
    """Images that all differ, and their labels. Each class is brighter in its own band of rows."""
    labels = np.arange(count) % len(CLASSES)
    band = np.arange(side) * len(CLASSES) // side == labels[:, None]
    noise = np.random.default_rng(seed).integers(0, 160, (count, side, side, channels))
    return (noise + contrast * band[:, :, None, None]).astype(np.uint8), labels


def splits(labelled=12, unlabelled=24, val=30, test=15, **shape):
    pixels, labels = images(labelled + unlabelled, 1, **shape)
    labels[labelled:] = -1
    return {"train": (pixels, labels), "val": images(val, 2, **shape), "test": images(test, 3, **shape)}


def write_npz(path, data):
    arrays = {
        f"{part}_{name}": array
        for part, pair in data.items()
        for name, array in zip(("images", "labels"), pair, strict=True)
    }
    np.savez(path, **arrays)
    return path


def write_photos(folder, count, seed=0, names=CLASSES, **shape):
    for number, (pixels, label) in enumerate(zip(*images(count, seed, **shape), strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(folder / names[label] / f"{seed}-{number}.png")
    return folder


def weights(folder):
    return load_file(folder / "model.safetensors")


def learned(folder):
    """All but the calibration, which is fitted on validation."""
    return {name: value for name, value in weights(folder).items() if not name.startswith("calibration.")}


def identical(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def scene(seed, side=96, tint=(1, 1, 1)):
    """A photo-like picture, with detail at every scale."""
    random = np.random.default_rng(seed)
    waves = np.fft.rfft2(random.standard_normal((side, side)))
    grey = np.fft.irfft2(
        waves / (np.hypot(*np.meshgrid(np.fft.rfftfreq(side), np.fft.fftfreq(side))) + 0.02) ** 1.3
    )
    return Image.fromarray(
        (((grey - grey.mean()) / grey.std() * 35 + 120)[..., None] * tint).clip(0, 255).astype(np.uint8)
    )


def put(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return str(path)
