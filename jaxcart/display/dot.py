"""A tree in Graphviz's DOT language."""

from jaxcart.display.palette import GREY
from jaxcart.display.tree_cards import key, lay_cards, wrap
from jaxcart.display.tree_text import TreeView

# Graphviz reads backslash codes and HTML entities, also in plain labels.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def to_dot(view: TreeView, max_depth: int | None = None, max_levels: int | None = None) -> str:
    """Nodes are named by their numbers in ``apply``."""
    lines = [
        f'graph [ordering=out, fontname=Helvetica, fontsize=11, label="{key(view)}"];',
        'node [shape=box, style="filled,rounded", fontname=Helvetica, fontsize=12];',
        f'edge [arrowhead=none, color="{GREY}", fontname=Helvetica, fontsize=11];',
    ]
    for card in lay_cards(view, max_depth, max_levels, digits=None):
        label = f"{card.prediction}\n{card.details}"
        if below := card.hidden or wrap(card.question, 48):
            label += f"\n\n{below}"
        style = f'color="{card.colour}", fillcolor="{card.fill}"'
        style += ", peripheries=2" if card.hidden else ""
        lines.append(f'{card.node} [label="{label.translate(_ESCAPES)}", {style}];')
        lines += [
            f'{card.node} -> {child} [label=" {answer}"];'
            for child, answer in zip(card.children, ("yes", "no"), strict=False)
        ]
    return "digraph tree {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
