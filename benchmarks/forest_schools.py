"""The average effect of financial education in 851 randomised schools, beside grf's. Needs $HTE_DASK_DATA."""

import argparse
import time
from pathlib import Path

import pandas as pd
from peers import published_data, run_r

import hte_dask as hd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trees", type=int, default=2000)
n_trees = parser.parse_args().trees

data = hd.read_data(published_data("schoolrct.rda")).astype(float)
y, d, school = (data.pop(name) for name in ("outcome.test.score", "treatment", "school"))
school = pd.factorize(school)[0]
hd.CausalForest(1).fit(data, y, d)  # loads the kernels
started = time.process_time()
forest = hd.CausalForest(n_trees, boost=False, seed=1, n_jobs=1).fit(data, y, d, clusters=school)
ate, att = (forest.average_effect(target).tidy().iloc[0] for target in ("all", "treated"))
seconds = time.process_time() - started
script = Path(__file__).with_name("forest_grf.R")
grf = run_r(script, X=data, Y=y, W=d, X_new=data[:2], clusters=school, n_trees=n_trees)
for ours in (ate, att):
    estimate, std_error = grf[ours.term]
    print(
        f"{ours.term}: {ours.estimate:.3f} ({ours.std_error:.3f}); grf {estimate:.3f} ({std_error:.3f}); "
        f"{(ours.estimate - estimate) / std_error:+.2f} standard errors apart, "
        f"errors in the ratio {ours.std_error / std_error:.3f}"
    )
print(f"{seconds:.1f} s; grf {grf['seconds'][0]:.1f} s: {grf['seconds'][0] / seconds:.0f} times faster")
