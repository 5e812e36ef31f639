"""What a user could write in a few lines: a pretrained network's features, and logistic regression."""

import functools
import hashlib

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from torchvision import transforms

BACKBONE, SIDE, BATCH = "vit_small_patch14_dinov2.lvd142m", 224, 16
PREPARE = transforms.Compose(
    [
        transforms.Resize((SIDE, SIDE), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


@functools.cache
def network():
    return timm.create_model(BACKBONE, pretrained=True, num_classes=0, img_size=SIDE).eval()


@torch.no_grad()
def features(folder, cache):
    """Of the labelled images, with their classes. The cache only spares the benchmark from repeating itself."""
    paths = sorted(path for path in folder.glob("*/*") if path.parent.name != "unlabelled")
    kept = {path: cache / f"{hashlib.sha256(path.read_bytes()).hexdigest()}.npy" for path in paths}
    missing = [path for path in paths if not kept[path].exists()]
    cache.mkdir(parents=True, exist_ok=True)
    for batch in (missing[start : start + BATCH] for start in range(0, len(missing), BATCH)):
        images = torch.stack([PREPARE(Image.open(path).convert("RGB")) for path in batch])
        for path, row in zip(batch, network()(images), strict=True):
            np.save(kept[path], row.numpy())
    return np.stack([np.load(kept[path]) for path in paths]), [path.parent.name for path in paths]


def script_accuracy(train, test, cache):
    model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(*features(train, cache))
    images, truth = features(test, cache)
    return balanced_accuracy_score(truth, model.predict(images))
