"""Plots the cold mask times that masks.py saved.

python benchmarks/plot_masks.py results docs/results/masks.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

PANELS = {"maskbench": "MaskBench schemas", "bfcl": "BFCL tool sets"}
COLOURS = {
    "toolrail": "#c8401e",
    "llguidance": "#2a6fb0",
    "xgrammar": "#7a7a7a",
    "xgrammar-strict": "#b8a038",
    "glrmask": "#3a9a6a",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()

    plt.rcParams |= {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (workload, title) in zip(panels, PANELS.items(), strict=True):
        results = json.loads((options.results / f"masks-{workload}-granite.json").read_text())
        for name, row in results.items():
            share = np.arange(len(row["cold percentiles"])) / 1000
            width = 2.4 if name == "toolrail" else 1.3
            panel.plot(
                share[100:],
                row["cold percentiles"][100:],
                color=COLOURS[name],
                lw=width,
                label=name,
            )
        panel.set(title=title, xscale="logit", yscale="log", xlabel="Percentile of tokens")
        panel.set_xticks([0.1, 0.5, 0.9, 0.99, 0.999], ["10", "50", "90", "99", "99.9"])
        panel.minorticks_off()
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("Cold mask and accept, µs")
    panels[1].legend(frameon=False, loc="upper left", ncols=2)
    figure.savefig(options.image, metadata={"Date": None})


if __name__ == "__main__":
    main()
