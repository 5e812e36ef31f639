"""Reading images and their labels, and splitting them. Nothing here imports torch."""

from ktgraph.data.dataset import Dataset, load_data
from ktgraph.data.finding import find_images
from ktgraph.data.images import fit_image
from ktgraph.data.parallel import decode_files
from ktgraph.data.scoring import LabelledImages, labelled_images, listed
from ktgraph.data.splits import UNLABELLED, Fold, Skipped, Splits
from ktgraph.preparation import Preparation

__all__ = [
    "UNLABELLED",
    "Dataset",
    "Fold",
    "LabelledImages",
    "Preparation",
    "Skipped",
    "Splits",
    "decode_files",
    "find_images",
    "fit_image",
    "labelled_images",
    "listed",
    "load_data",
]
