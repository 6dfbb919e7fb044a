"""Tables to arrays: columns, categories, formulas and targets."""

from jaxcart.data.columns import Column
from jaxcart.data.dataset import Dataset, read_training
from jaxcart.data.formulas.response import formula_response, response_columns
from jaxcart.data.formulas.terms import check_formula
from jaxcart.data.identity import UnseenLevelWarning
from jaxcart.data.schema import Schema
from jaxcart.data.tables import count_rows, drop_columns, split_target, take_rows
from jaxcart.data.targets import read_numbers, read_weights

__all__ = [
    "Column",
    "Dataset",
    "Schema",
    "UnseenLevelWarning",
    "check_formula",
    "count_rows",
    "drop_columns",
    "formula_response",
    "read_numbers",
    "read_training",
    "read_weights",
    "response_columns",
    "split_target",
    "take_rows",
]
