"""Random formulas over numbers, factors and booleans, with the answers of R's ``lm``.

``python -m tests.data.random_formulas [count]`` asks R again, and needs ``Rscript`` on the path.
"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

ANSWERS = Path(__file__).parent.parent / "reference" / "formulas.json.gz"
N_ROWS = 240
SHOWN = slice(None, None, 30)  # The rows whose fitted values are kept.

_R = r"""
table <- read.csv("table.csv", check.names = FALSE, stringsAsFactors = TRUE, encoding = "UTF-8")
table$size <- ordered(table$size, c("small", "mid", "large"))
for (text in readLines("formulas.txt", encoding = "UTF-8")) {
  fit <- lm(as.formula(text), table)
  shown <- fitted(fit)[seq(1, nrow(table), 30)]
  cat(fit$df.residual, sprintf("%.10g", c(deviance(fit), shown)), "\n")
}
"""
_NUMBERS = ["x", "z", "w", "Net.Worth", "`2nd µ`", "`1`"]
_FACTORS = ["g", "h", "`odd-name`", "size", "factor(k)"]
_BOOLEANS = ["flag", "`in`"]


def table():
    """Made by a hash of the row's number, which no library's release can change."""

    def uniform(column):
        return np.array([random.Random(f"{column} {row}").random() for row in range(N_ROWS)])

    def pick(column, values):
        return np.array(values)[(uniform(column) * len(values)).astype(int)]

    numbers = {name.strip("`"): (0.5 + 3 * uniform(name)).round(3) for name in _NUMBERS}
    return pd.DataFrame(numbers).assign(
        **{"odd-name": pick("odd", ["a (1)", "b+c"]), "in": uniform("in") > 0.6},
        g=pick("g", ["a", "b", "c"]),
        h=pick("h", ["u", "v"]),
        k=pick("k", [2, 5, 10]),
        size=pd.Categorical(
            pick("size", ["small", "mid", "large"]), ["small", "mid", "large"], True
        ),
        flag=uniform("flag") > 0.5,
        y=(1 + numbers["x"] * uniform("y") + numbers["z"]).round(3),
    )


def _arithmetic(rng, depth=2):
    if not depth or rng.random() < 0.2:
        return rng.choice(_NUMBERS)
    a, b = (_arithmetic(rng, depth - 1) for _ in "ab")
    name, number = rng.choice(_NUMBERS), rng.choice(["2", "1.5", ".5", "3L", "1e-1"])
    return rng.choice(
        [
            *(f"{a} {sign} {b}" for sign in "+-*"),
            f"({a}) * ({b} - {number})",
            f"{a}/({name} + {number})",
            f"({a}-{number})^2",
            f"-{name}^2 + {b}",
            f"({name} + 1)^-{number}",
            f"2^{name}^.5",
            f"{name}**2 / {number} * {name}",
            f"{name} * ({_condition(rng, depth - 1)})",
            f"{rng.choice(['log', 'sqrt', 'log10', 'exp'])}({name})",
            f"{rng.choice(['abs', 'sin', 'floor', 'ceiling'])}({a})",
            f"log({name}, 3)",
            f"pmax({a}, {b})",
            f"ifelse({_condition(rng, depth - 1)}, {a}, {number})",
        ]
    )


def _condition(rng, depth=2):
    # No value equals these limits, so that rounding decides nothing.
    name, limit = rng.choice(_NUMBERS), rng.choice(["1.50005", "2.00005", "2.50005"])
    simple = [
        f"{name} {rng.choice(['<', '<=', '>', '>='])} {limit}",
        f"({name} - 2)^2 > 0.50000005",
        "x > z",
        rng.choice(_BOOLEANS),
        rng.choice(["g == 'a'", '"b" != g', "k == 5", "`odd-name` == 'a (1)'", "flag == FALSE"]),
        rng.choice(["g %in% c('a', 'c')", "k %in% c(2, 10)", "size > 'small'", "'large' > size"]),
    ]
    if not depth or rng.random() < 0.6:
        return rng.choice(simple)
    a, b = (_condition(rng, depth - 1) for _ in "ab")
    return rng.choice([f"{a} & {b}", f"{a} | {b}", f"!{a}", f"!({a}) & ({b})"])


def _variable(rng):
    kinds = [
        lambda: rng.choice(_NUMBERS[:3]),
        lambda: rng.choice(_NUMBERS),
        lambda: rng.choice(_FACTORS[:2]),
        lambda: rng.choice(_FACTORS),
        lambda: rng.choice(_BOOLEANS),
        lambda: f"I({_arithmetic(rng)})",
        lambda: f"I({_condition(rng)})",
        lambda: f"({rng.choice(_NUMBERS)} > 2.00005)",
        lambda: f"log({rng.choice(_NUMBERS)})",
    ]
    return rng.choices(kinds, [3, 2, 4, 3, 3, 3, 2, 1, 1])[0]()


def _terms(rng, size):
    if size == 1:
        return _variable(rng)
    first = rng.randrange(1, size)
    parts = _terms(rng, first), _terms(rng, size - first)
    a, b = (f"({part})" if rng.random() < 0.4 else part for part in parts)
    forms = [" + ", ":", " * ", "/", " %in% "]
    joined = a + rng.choices(forms, [5, 3, 2, 2, 2])[0] + b
    return f"({a} + {b})^{rng.choice([2, 3])}" if rng.random() < 0.1 else joined


def formula(seed):
    rng = random.Random(seed)
    right = _terms(rng, rng.randint(1, 4))
    right = rng.choices(
        [right, f"{right} - 1", f"0 + {right}", f"-1 + {right}", f"({right} + 0) + 1"],
        [8, 3, 1, 1, 0.5],
    )[0]
    if rng.random() < 0.15:
        right += f" - {_terms(rng, rng.randint(1, 2))}"
    if rng.random() < 0.05:
        right = rng.choice([f". + {right}", f"{right} + . - g", f"{right} + .:flag"])
    left = rng.choices(["y", "log(y)", "y^2", "1/y", "I((y - 3)^2)"], [12, 1, 1, 1, 1])[0]
    return f"{left} ~ {right}"


def ask_r(formulas):
    with tempfile.TemporaryDirectory() as folder:
        rows = table()
        rows = rows.assign(**{name: rows[name].map(str).str.upper() for name in ("flag", "in")})
        rows.to_csv(Path(folder, "table.csv"), index=False)
        Path(folder, "formulas.txt").write_text("\n".join(formulas) + "\n")
        Path(folder, "fit.R").write_text(_R)
        lines = subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True)
    answers = [list(map(float, line.split())) for line in lines.splitlines()]
    return [
        {"formula": text, "df": int(df), "rss": rss, "fitted": fitted}
        for text, (df, rss, *fitted) in zip(formulas, answers, strict=True)
    ]


def read_answers():
    return json.loads(gzip.decompress(ANSWERS.read_bytes()))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    answers = ask_r(list(dict.fromkeys(map(formula, range(count)))))
    ANSWERS.write_bytes(gzip.compress(json.dumps(answers).encode(), mtime=0))
