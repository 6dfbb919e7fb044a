"""Predictions beside their truth: what models hand to metrics."""

from jaxtyping import Float, Shaped

from jaxcart.core.arrays import AnyArray, namespace, pytree


@pytree
class Predictions:
    """What a batch of models predicts for some rows. Leading axes broadcast against each other.

    Classes are codes into the sorted labels. A row may stand for several pooled rows that share a
    prediction (and, in classification, a class), such as those of one leaf; its weight is then
    their total. A row of weight 0 counts for nothing, whatever else it holds.
    """

    truth: Shaped[AnyArray, " rows"]
    weight: Float[AnyArray, "*models rows"]
    prediction: Shaped[AnyArray, "*models rows"]
    proba: Float[AnyArray, "*models rows classes"] | None = None
    # Pooled regression rows only: `truth` is then their mean and this their variance.
    variance: Float[AnyArray, " rows"] | None = None
    # A model's decision function, which still ranks the rows where probabilities round to 1.
    margin: Float[AnyArray, "*models rows classes"] | None = None


def as_margins(links: Float[AnyArray, "*rows outputs"]) -> Float[AnyArray, "*rows classes"]:
    """A lone decision function is that of the second of two classes."""
    return namespace(links).concatenate([-links, links], -1) if links.shape[-1] == 1 else links
