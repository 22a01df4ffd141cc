"""Bias, coverage and level under each design, through the public functions.

    python benchmarks/validity_designs.py ensemble|others|undeclared|checks|morocco [--trials N] [--cells TEXT]

The effect is the same for everyone, 0 and 3 by turns. Every estimator has its defaults, except that an
ensemble has 4 repetitions.
`morocco` is a placebo on that trial, and needs $HTE_DASK_DATA.
"""

import argparse
import zlib
from contextlib import suppress

import numpy as np
import pandas as pd
from peers import published_data
from scipy.special import expit

import hte_dask as hd
from hte_dask.causal.trial import load_trial

X = ["x0", "x1", "x2"]
EFFECTS = (0, 3)


def people(rng, n):
    frame = pd.DataFrame(rng.standard_normal((n, len(X))), columns=X)
    return frame.assign(y=frame["x1"] + frame["x2"] ** 2 / 3 + rng.standard_normal(n), d=1 * (rng.random(n) < 0.5))


def within(rng, groups, shares):
    """Exactly the given share of each group, at random."""
    rank = pd.Series(rng.random(len(groups))).groupby(groups).rank(pct=True)
    return 1 * (rank <= shares + 1e-9).to_numpy()


def blocks(size):
    def draw(rng):
        frame, block = people(rng, 400), np.arange(400) // size
        frame["x0"] = rng.standard_normal(400)[block] + 0.2 * frame["x0"]
        y = frame["y"] + frame["x0"] / 2 + rng.standard_normal(400)[block]
        return frame.assign(y=y, d=within(rng, block, 0.5), block=block), {"strata": "block"}

    return draw


def villages(rng, sizes):
    village = np.repeat(np.arange(len(sizes)), sizes)
    frame = people(rng, len(village))
    frame["x0"] = rng.standard_normal(len(sizes))[village]
    return frame.assign(y=frame["y"] + 0.5 * rng.standard_normal(len(sizes))[village], village=village)


def pairs_of_villages(rng):
    frame = villages(rng, rng.integers(3, 12, 80))
    village, pair = frame["village"], frame["village"] // 2
    d, y = within(rng, np.arange(80) // 2, 0.5)[village], frame["y"] + rng.standard_normal(40)[pair]
    return frame.assign(y=y, d=d, pair=pair), {"strata": "pair", "se_cluster_id": "village"}


def large_strata(rng):
    frame, site = people(rng, 480), np.arange(480) // 60
    shares = np.resize([0.2, 0.5, 0.8, 0.3], 8)
    y = frame["y"] + (3 * shares + rng.standard_normal(8))[site]
    return frame.assign(y=y, d=within(rng, site, shares[site]), site=site), {"strata": "site"}


def twelve_clusters(rng):
    frame = villages(rng, rng.integers(15, 50, 12))
    return frame.assign(d=rng.permutation(12)[frame["village"]] % 2), {"se_cluster_id": "village", "prop_score": 0.5}


def dominant_cluster(rng):
    """People are randomised, and one of 41 clusters holds 80% of them."""
    return villages(rng, [480] + [3] * 40), {"se_cluster_id": "village", "prop_score": 0.5}


def dominant_randomised_cluster(rng):
    """Clusters are randomised, and one of 40 holds a third of the people."""
    frame = villages(rng, [156] + [8] * 39)
    return frame.assign(d=rng.permutation(40)[frame["village"]] % 2), {"se_cluster_id": "village", "prop_score": 0.5}


def weights(rng):
    frame = people(rng, 400)
    return frame.assign(w=np.exp(0.5 * frame["x1"] + 0.4 * rng.standard_normal(400))), {
        "weights": "w",
        "prop_score": 0.5,
    }


def attrition(rng):
    """The treated with a high outcome stay, and the controls with one leave."""
    frame = people(rng, 400)
    stays = rng.random(400) < expit(1.5 + (1.4 * frame["d"] - 0.7) * frame["x1"])
    return frame.assign(y=frame["y"].where(stays)), {"missing_outcomes": "weight"}


CELLS = {
    "pairs of people": blocks(2),
    "pairs of villages": pairs_of_villages,
    "blocks of four": blocks(4),
    "large strata": large_strata,
    "12 clusters": twelve_clusters,
    "dominant cluster": dominant_cluster,
    "dominant randomised cluster": dominant_randomised_cluster,
    "weights": weights,
    "attrition": attrition,
}
STRATIFIED = list(CELLS)[:4]
OTHERS = ("cate", "tmle", "causal_forest", "cre")


def draws(cell, trials):
    for number in range(trials):
        frame, design = CELLS[cell](np.random.default_rng([zlib.crc32(cell.encode()), number]))
        effect, options = EFFECTS[number % 2], design | {"seed": number, "n_cores": 1, "progress": False}
        yield effect, frame.assign(y=frame["y"] + effect * frame["d"]), options


def measures(table, term, effect):
    row = table.loc[term]
    found = {"error": row["estimate"] - effect, "std_error": row["std_error"]}
    found["covers"] = row["conf_low"] <= effect <= row["conf_high"]
    return {**found, **{name: table["p_value"][name] < 0.05 for name in ("beta2", "top-bottom")}}


def ensemble(effect, data, options):
    fit = hd.ensemble_hte("y", "d", X, data, M=4, **options)
    summary = fit.summary()
    return measures(summary.tidy().set_index("term"), "beta1", effect) | {
        "joint": summary.tables["gates"].joint_test.p_value < 0.05,
        "autoc": hd.targeting(fit, shares=[0.5]).tidy()["p_value"][1] < 0.05,
    }


def other(name, effect, data, options):
    result = getattr(hd, name)("y", "d", X, data, **options)
    return measures(pd.concat([result.tidy(), hd.summary(result).tidy()]).set_index("term"), "ate", effect)


def report(label, rows):
    rows = pd.DataFrame(rows)
    bias, noise = np.array([rows["error"].mean(), rows["error"].sem()]) / rows["std_error"].mean()
    rates = 100 * rows.drop(columns=["error", "std_error"]).mean()
    shown = " | ".join(f"{name} {rate:.1f}" for name, rate in rates.items())
    print(f"{label} | bias {bias:.2f} ({noise:.2f}) SE | {shown}", flush=True)


def undeclared(cell, trials):
    """What happens without `strata`. A trial whose strata are found is from there on the declared one."""
    outcomes = []
    for _, data, options in draws(cell, trials):
        outcomes.append("refused")
        with suppress(hd.InputError):
            study = load_trial("y", "d", X, data, 3, False, se_cluster_id=options.get("se_cluster_id"))
            outcomes[-1] = "found" if study.roles["strata"] == [options["strata"]] else "missed"
    print(cell, pd.Series(outcomes).value_counts(normalize=True).to_dict(), flush=True)


def false_alarms(trials):
    """Properly randomised trials with many columns that could name groups, and some that the treatment changes."""
    alarms = 0
    for number in range(trials):
        rng = np.random.default_rng(number)
        n, p = int(rng.choice([60, 200, 600, 2000])), rng.choice([0.1, 0.3, 0.5])
        d = 1 * (rng.permutation(n) < p * n if number % 2 else rng.random(n) < p)
        frame = people(rng, n).assign(d=d, age=rng.integers(18, 70, n), female=rng.integers(0, 2, n))
        frame = frame.assign(**{f"group_{size}": rng.permutation(n) // size for size in (2, 3, 4, 10)})
        frame = frame.assign(
            site=rng.integers(0, 12, n), visits=rng.poisson(3 + 2 * d), hours=d * rng.integers(1, 40, n)
        )
        covariates = [[*X, "age", "female"], ["age", "female"], ["x0"]][number % 3]
        try:
            alarms += bool(load_trial("y", "d", covariates, frame, 1).notes)
        except hd.InputError as error:
            alarms += "too few" not in str(error) and "only one arm" not in str(error)
    print(f"{alarms} of {trials:,} trials were refused or given a design")


def morocco(draws):
    data = hd.read_data(published_data("morocco.csv.gz"))
    design = {"strata": "pair", "se_cluster_id": "village"}
    fit = hd.ensemble_hte("Y", "D", list(data)[:16], data, M=4, seed=1, n_cores=1, **design)
    print(hd.blp(fit), hd.placebo(fit, draws), sep="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["ensemble", "others", "undeclared", "checks", "morocco"])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--cells", default="", help="only the cells whose name holds this text")
    arguments = parser.parse_args()
    trials = arguments.trials
    if arguments.study == "checks":
        return false_alarms(trials)
    if arguments.study == "morocco":
        return morocco(trials)
    cells = {"ensemble": CELLS, "others": [*STRATIFIED[:2], "weights"], "undeclared": STRATIFIED}[arguments.study]
    for cell in cells:
        if arguments.study == "others":
            for name in (name for name in OTHERS if arguments.cells in f"{cell}, {name}"):
                report(f"{cell}, {name}", [other(name, *draw) for draw in draws(cell, trials)])
        elif arguments.cells in cell and arguments.study == "undeclared":
            undeclared(cell, trials)
        elif arguments.cells in cell:
            report(cell, [ensemble(*draw) for draw in draws(cell, trials)])


if __name__ == "__main__":
    main()
