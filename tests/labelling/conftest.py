import pytest
import samples
from PIL import ImageEnhance

TINTS = {"red": (1.5, 0.6, 0.6), "green": (0.6, 1.5, 0.6), "blue": (0.6, 0.6, 1.5)}


@pytest.fixture
def pile(tmp_path):
    """Thirty scenes in no folders, of which the first ten have a second exposure. A name says its colour and scene."""
    for number in range(30):
        colour = ("red", "red", "red", "green", "blue")[number % 5]
        image = samples.scene(number, 64, TINTS[colour])
        samples.put(tmp_path / "pile" / f"{colour}-{number}-a.png", image)
        if number < 10:
            samples.put(
                tmp_path / "pile" / f"{colour}-{number}-b.png", ImageEnhance.Brightness(image).enhance(0.8)
            )
    return tmp_path / "pile"
