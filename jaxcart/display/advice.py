"""Remedies that more than one printout suggests."""

ONE_CLASS_ADVICE = (
    'To find a rare class, try class_weight="balanced", downsample=1 or, in a tree, '
    'pruning="impurity".'
)
