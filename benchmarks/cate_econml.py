"""The EconML side of `cate_speed.py`, which runs this in EconML's own environment: INPUT.npz OUTPUT.npz KIND."""

import json
import sys
import time

import numpy as np
from econml.metalearners import SLearner, TLearner, XLearner
from sklearn.linear_model import LogisticRegression
from xgboost import XGBRegressor

source, destination, kind = sys.argv[1:]
given = np.load(source)
y, d, X, folds = (given[name] for name in ("y", "d", "X", "folds"))
base = XGBRegressor(**json.loads(str(given["params"])), n_jobs=1)
effects = np.empty(len(y))
started = time.process_time()
for fold in np.unique(folds):
    train = folds != fold
    learner = {
        "s": SLearner(overall_model=base),
        "t": TLearner(models=base),
        "x": XLearner(models=base, propensity_model=LogisticRegression()),
    }[kind]
    effects[~train] = learner.fit(y[train], d[train], X=X[train]).effect(X[~train])
np.savez(destination, seconds=time.process_time() - started, effects=effects)
