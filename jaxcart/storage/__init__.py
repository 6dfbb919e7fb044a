"""Models in one versioned file, from which no code is ever run."""

from jaxcart.storage.files import load, save

__all__ = ["load", "save"]
