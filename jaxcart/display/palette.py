"""Colours that colour-blind readers can tell apart: those of Okabe and Ito (2008)."""

import numpy as np

BLUE, ORANGE, GREEN, VERMILION = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, YELLOW = "#cc79a7", "#56b4e9", "#f0e442"
SERIES = BLUE, ORANGE, GREEN, PURPLE, VERMILION, SKY, YELLOW
INK, GREY, FAINT = "#1a1a1a", "#666666", "#c8c8c8"


def series_colour(position: int) -> str:
    return SERIES[position % len(SERIES)]


def tint(colour: str, strength: float) -> str:
    """From white, at strength 0, to the colour itself."""
    channels = np.array(list(bytes.fromhex(colour[1:])))
    return "#" + (255 + strength * (channels - 255)).round().astype(np.uint8).tobytes().hex()
