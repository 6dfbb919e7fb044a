"""Small public tables for examples, and a generator of simulated donors."""

from jaxcart.datasets.bundled import load_penguins, load_titanic
from jaxcart.datasets.simulated import make_donors

__all__ = ["load_penguins", "load_titanic", "make_donors"]
