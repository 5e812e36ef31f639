"""What the choices of a space and their values mean, for a reader who has not read the manual."""

import re

NODES = {"label": "the labels", "target": "the target", "aux": "a helper network", "node": "any network"}
EDGES = {
    "gate": "When {receiver} learns from {source}",
    "loss": "What {receiver} copies from {source}",
    "view": "The images on which {receiver} learns from {source}",
    "weight": "How much {receiver} heeds {source}",
    "temperature": "How far the answers of {source} are softened for {receiver}",
    "threshold": "How confident {source} must be to teach {receiver}",
    "share": "The share of each class on which {source} teaches {receiver}",
}
TRAITS = {
    "model": "What kind of network {} is",
    "pretrained": "Whether {} is trained first, and then only teaches",
    "backbones": "Which of the pretrained networks {} reads",
    "layers": "Which of their layers {} reads",
    "focus": "How strongly {} favours the layers that fit the labels",
    "decay": "How strongly the weights of {} are held small",
    "lr": "How fast {} learns",
}
VALUES = {
    "through": "always",
    "cutoff": "never",
    "positive_linear": "more as training goes on",
    "negative_linear": "less as training goes on",
    "threshold": "where the source is confident",
    "correct": "where the source is right",
    "surer": "on each class's surer images",
    "flexmatch": "over a threshold for each class",
    "freematch": "where more confident than usual",
    "softmatch": "weighted by confidence",
    "kl": "its probabilities",
    "pseudo": "its likeliest class",
    "mse": "its probabilities, by squared error",
    "sharpened": "its probabilities, sharpened",
    "cosine": "its features",
    "contrastive": "its features, against other images'",
    "labelled": "labelled images",
    "weak": "all images, changed slightly",
    "strong": "all images, changed strongly",
    "pair": "two changed copies of each",
    "ema": "a moving average of the target",
    "blend": "a mix of other networks",
}


def meaning(choice: str, value: str | None = None) -> str:
    """Of a choice, or of one of its values. Empty for a user's own."""
    if value is not None:
        return VALUES.get(value, "")
    owner, _, key = choice.partition(".")
    names = [
        f"helper {found[1]}" if (found := re.fullmatch(r"aux(\d+)", n)) else NODES.get(n, n)
        for n in owner.split("-to-")
    ]
    if len(names) == 1:
        return TRAITS.get(key, "").format(*names)
    source, receiver = names
    is_own = source == receiver and source not in (NODES["aux"], NODES["node"])
    return EDGES.get(key, "").format(source="itself" if is_own else source, receiver=receiver)
