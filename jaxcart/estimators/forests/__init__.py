"""Random forests, on the grower of the single trees."""

from jaxcart.estimators.forests.models import RandomForestClassifier, RandomForestRegressor

__all__ = ["RandomForestClassifier", "RandomForestRegressor"]
