"""scikit-learn's metadata routing, under which estimators and scorers ask for what they get."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

Metadata = Mapping[str, Any]


@dataclass(frozen=True)
class Routed:
    """Where a search's metadata goes. The metrics that it computes itself take the weights."""

    fit: Metadata
    split: Metadata
    by_scorer: Mapping[str, Metadata]

    def is_usual(self, weight: Any) -> bool:
        """Whether all get the weights and nothing else, as they do without routing."""
        usual = {} if weight is None else {"sample_weight": id(weight)}
        receivers = self.fit, *self.by_scorer.values()
        return all({name: id(own[name]) for name in own} == usual for own in receivers)


def routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def is_routed(model: Any, name: str) -> bool:
    """Whether routing is on, and something in the model has asked for this in ``fit``."""
    return routing_enabled() and bool(get_routing_for_object(model).consumes("fit", [name]))


def router_of(search: Any, scorers: Mapping[str, Any]) -> MetadataRouter:
    """``scorers`` are callables, the estimator for its ``score``, or the names of metrics."""
    owner = type(search).__name__
    own = MetadataRequest(owner)
    if search.cv is None or isinstance(search.cv, Integral):
        own.fit.add_request(param="groups", alias=True)
    router = MetadataRouter(owner)
    router.add(estimator=search.estimator, method_mapping=_calls("fit", "fit"))
    router.add(splitter=search.cv, method_mapping=_calls("split", "fit"))
    for key, scorer in scorers.items():
        if isinstance(scorer, str):
            for method in own.fit, own.score:
                method.add_request(param="sample_weight", alias=True)
        else:
            router.add(**{f"scorer {key}": scorer}, method_mapping=_calls("score", "fit", "score"))
    return router.add_self_request(own)


def _calls(callee: str, *callers: str) -> MethodMapping:
    mapping = MethodMapping()
    for caller in callers:
        mapping.add(caller=caller, callee=callee)
    return mapping


def route(search: Any, method: str, metadata: Metadata) -> Routed | None:
    """None if routing is off, or there is nothing to route."""
    given = {name: value for name, value in metadata.items() if value is not None}
    if not (routing_enabled() and given):
        return None
    routed = process_routing(search, method, **given)
    keys = (name.removeprefix("scorer ") for name in routed if name.startswith("scorer "))
    by_scorer = {key: routed[f"scorer {key}"]["score"] for key in keys}
    if method == "score":
        return Routed({}, {}, by_scorer)
    return Routed(routed["estimator"]["fit"], routed["splitter"]["split"], by_scorer)
