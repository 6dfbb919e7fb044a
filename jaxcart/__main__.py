"""``python -m jaxcart``: trees against logistic regression on the Titanic."""

import jax
import numpy as np

import jaxcart as jc
from jaxcart.runtime.devices import resolve_device


def main() -> None:
    train, test = jc.datasets.load_titanic("train"), jc.datasets.load_titanic("test")
    print(f"Device: {resolve_device(None, train)} (JAX's default is {jax.devices()[0]})\n")

    tuned = jc.GridSearchCV(jc.CARTClassifier(), {"cp": np.arange(1, 51) / 100}, cv=10)
    models = {
        "CART": jc.CARTClassifier(),
        "CART, tuned": tuned,
        "logit": jc.LogisticRegression(),
        "probit": jc.LogisticRegression(link="probit"),
    }
    report = jc.compare(models, train, "survived", test=test)
    print(report, report.models["CART"].to_text(), sep="\n\n")


if __name__ == "__main__":
    main()
