"""Models in one versioned file, from which no code is ever run."""

from jaxcart.storage import moved  # noqa: F401
from jaxcart.storage.files import load, save

__all__ = ["load", "save"]
