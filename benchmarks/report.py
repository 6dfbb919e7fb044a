"""Turn the figures that `python -m benchmarks --output FILE` saved into a table and a chart.

Each job is set beside its fastest warm peer. Of repeated runs, the last counts.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from benchmarks.jobs import JOBS

TIMES = "\N{MULTIPLICATION SIGN}"


def read_results(path):
    runs = pd.read_json(path, lines=True)
    run = ["job", "rows", "device", "data"]
    runs = runs.drop_duplicates([*run, "name"], keep="last")
    is_ours = runs["name"] == "jaxcart"
    peers = runs[~is_ours].sort_values("warm").drop_duplicates(run)
    results = runs[is_ours].merge(peers, on=run, suffixes=("", "_peer"))
    results = results.sort_values("job", key=lambda jobs: jobs.map(list(JOBS).index))
    results["speedup"] = results["warm_peer"] / results["warm"]
    results["target"] = [
        JOBS[row.job].target_on(row.device, row.data == "device") for row in results.itertuples()
    ]
    return results


def times(ratio):
    return f"{ratio:.{2 if ratio < 3 else 1 if ratio < 10 else 0}f}{TIMES}"


def table(results):
    heading = ["Job", "What", "Rows", "Fastest peer", "Its warm", "Our warm", "Speed-up", "Target"]
    heading += ["Cold, its / ours", "Quality, its / ours"]
    lines = [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|"]
    for row in results.itertuples():
        speedup = times(row.speedup)
        cells = [
            f"`{row.job}`" + (", device data" if row.data == "device" else ""),
            JOBS[row.job].title,
            f"{row.rows:,}",
            row.name_peer,
            f"{row.warm_peer:.3g}",
            f"{row.warm:.3g}",
            f"**{speedup}**" if row.speedup < row.target else speedup,
            f"{row.target:g}{TIMES}" if row.target > 1 else "",
            f"{row.cold_peer:.1f} / {row.cold:.1f}",
            f"{row.quality_peer:.4g} / {row.quality:.4g}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(results, path):
    results = results.sort_values("speedup")
    figure, ax = plt.subplots(figsize=(7, 1 + 0.2 * len(results)), layout="constrained")
    places, speedup = range(len(results)), results["speedup"]
    colours = ["#2a6fb0" if ratio >= 1 else "#c8552d" for ratio in speedup]
    ax.barh(places, speedup - 1, left=1, color=colours)
    aimed = results["target"].where(results["target"] > 1)
    ax.scatter(aimed, places, marker="|", color="black", s=90, label="Target", zorder=3)
    ax.set(xscale="log", xlabel="The fastest peer's warm time over jaxcart's")
    ax.set_yticks(places, results["job"] + "   " + speedup.map(times), fontsize=8)
    ax.margins(x=0.1, y=0.01)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="the picture to write")
    options = parser.parse_args()
    results = read_results(options.results)
    print(table(results))
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
