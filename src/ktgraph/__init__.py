"""Search for the way an image classifier is trained.

The names are listed in `__init__.pyi`. Each is imported when first used, so reading a study never loads torch.
"""

import lazy_loader

__version__ = "0.5.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
