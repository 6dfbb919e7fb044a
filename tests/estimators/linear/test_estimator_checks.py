import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxcart.estimators.linear import LinearRegression, LogisticRegression


@pytest.fixture
def unexpected_warnings_fail():
    """Many of these tables are separated, and the warnings are due."""


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([LinearRegression(), LogisticRegression()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
