"""The histograms of the nodes being searched, and the walk through the ways to cut each of them.

A device chooses between two forms with the same methods. What a cut is worth is not known here.
"""

from typing import TypeAlias

from jaxcart.core.trees.tables.block import BlockStore, BlockTables
from jaxcart.core.trees.tables.cuts import Cut, Source, subset
from jaxcart.core.trees.tables.node import NodeStore
from jaxcart.core.trees.tables.sweep import NodeTable

Store: TypeAlias = BlockStore | NodeStore
Tables: TypeAlias = BlockTables | NodeTable

__all__ = ["BlockStore", "Cut", "NodeStore", "Source", "Store", "Tables", "subset"]
