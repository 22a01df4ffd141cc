import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hte_dask.base.errors import InputError
from hte_dask.forest import kernels
from hte_dask.forest.fused import predict_means, predict_slopes, warm_up
from hte_dask.forest.settings import ForestSettings

FEW = ForestSettings(n_trees=50)


def trial(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X, w = rng.random((n_rows, 4)), rng.integers(0, 2, n_rows) - 0.5
    return X, 2.0 * (X[:, 0] > 0.5) * w + 0.3 * rng.normal(size=n_rows), w


def test_both_forests_find_a_step():
    X, y, w = trial(2000)
    queries = np.array([[0.2, 0.5, 0.5, 0.5], [0.8, 0.5, 0.5, 0.5]])
    assert predict_slopes(X, y, w, queries, settings=FEW, seed=1) == pytest.approx([0, 2], abs=0.2)
    assert predict_means(X, 4 * y * w, queries, settings=FEW, seed=1)[0] == pytest.approx([0, 2], abs=0.2)


def test_missingness_is_a_signal_and_unseen_missingness_goes_with_the_median():
    X, noise, _ = trial()
    X[::3, 1] = np.nan
    y = 10 * np.isnan(X[:, 1]) + 10 * X[:, 0] + noise
    queries = np.array([[0.5, np.nan, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5], [np.nan, 0.5, 0.5, 0.5]])
    assert predict_means(X, y, queries, settings=FEW, seed=1)[0] == pytest.approx([15, 5, 5], abs=1)


def test_weights_give_a_weighted_mean():
    X, _, w = trial(2000)
    predicted, _ = predict_means(X, 1.0 * (w > 0), X, settings=FEW, seed=1, weights=np.where(w > 0, 3, 1))
    assert predicted.mean() == pytest.approx(0.75, abs=0.03)


def test_out_of_bag_predictions_never_saw_the_cluster():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(100) * 7, 10)
    X, y = np.repeat(rng.random((100, 3)), 10, axis=0), np.repeat(rng.normal(size=100), 10)
    seen, unseen = predict_means(X, y, X, settings=FEW, seed=1, clusters=clusters, out_of_bag=True)
    assert np.corrcoef(seen, y)[0, 1] > 0.3 > np.corrcoef(unseen, y)[0, 1]
    changed = np.where(clusters == clusters[np.argmax(y)], y + 5, y)
    _, again = predict_means(X, changed, X, settings=FEW, seed=1, clusters=clusters, out_of_bag=True)
    assert again[np.argmax(y)] == pytest.approx(unseen[np.argmax(y)])


def test_a_query_depends_on_the_seed_and_not_on_other_queries():
    X, y, w = trial()
    together = predict_slopes(X, y, w, X, settings=FEW, seed=2**63 - 1)
    assert (predict_slopes(X, y, w, X[7:8], settings=FEW, seed=2**63 - 1) == together[7]).all()
    assert (predict_slopes(X, y, w, X, settings=FEW, seed=2) != together).all()


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-9), (-3e12, 1e9), (0, 1e200)])
def test_the_outcome_has_no_offset_or_unit(offset, unit):
    X, y, w = trial()

    def predict(outcome):
        means, _ = predict_means(X, outcome, X, settings=FEW, seed=1)
        return means, predict_slopes(X, outcome, w, X, settings=FEW, seed=1)

    means, effects = predict(offset + unit * y)
    np.testing.assert_allclose([(means - offset) / unit, effects / unit], predict(y), atol=1e-5)


@given(
    seed=st.integers(0, 2**63 - 1),
    n_rows=st.integers(1, 60),
    n_columns=st.integers(0, 3),
    n_values=st.integers(1, 4),
    n_trees=st.integers(1, 3),
    n_clusters=st.integers(0, 3),
    fraction=st.sampled_from([0.01, 0.5, 0.99]),
)
def test_degenerate_data_give_finite_results(seed, n_rows, n_columns, n_values, n_trees, n_clusters, fraction):
    rng = np.random.default_rng(seed)
    X = rng.choice([1.0, np.nan, 2, 3][:n_values], (n_rows, n_columns))
    y, w, weights = rng.integers(0, n_values, (3, n_rows)).astype(float)
    shared = {
        "settings": ForestSettings(n_trees=n_trees, min_node_size=1, sample_fraction=fraction),
        "seed": seed,
        "clusters": 5 * rng.integers(0, n_clusters, n_rows) if n_clusters else None,
    }
    means = np.array(predict_means(X, y, X, weights=weights, out_of_bag=True, **shared))
    assert ((means >= y.min() - 1e-9) & (means <= y.max() + 1e-9)).all()
    assert np.isfinite(predict_slopes(X, y, w, X, **shared)).all()
    assert predict_slopes(X, y, w, X[:0], **shared).shape == (0,)


@pytest.mark.parametrize(
    "option", [{"n_trees": 0}, {"n_trees": 2.5}, {"mtry": True}, {"alpha": 0.5}, {"sample_fraction": "half"}]
)
def test_bad_settings_are_named(option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must"):
        ForestSettings(**option)


def run_python(code, folder, **environment):
    command = [sys.executable, "-c", code]
    options = {"capture_output": True, "text": True, "check": True}
    return subprocess.run(command, cwd=folder, env=os.environ | environment, **options).stdout


def test_a_later_process_does_not_compile(tmp_path):
    warm_up(lambda: None)
    code = "from hte_dask.forest.fused import warm_up; warm_up(lambda: print('compiling'))"
    assert run_python(code, tmp_path) == ""


def test_editing_a_kernel_in_another_file_retires_the_cache(tmp_path):
    package = tmp_path / "copy"
    package.mkdir()
    shutil.copy(Path(kernels.__file__).with_name("compiling.py"), package)
    (package / "outer.py").write_text(
        "from compiling import *\nfrom inner import inner\n@entry_point\ndef outer(): return inner()\n"
    )
    code = "from outer import *\nwith announcing_compilation(lambda: print('compiling')): print(outer())"
    for value in ("1", "22"):
        (package / "inner.py").write_text(f"from compiling import *\n@kernel\ndef inner(): return {value}\n")
        assert run_python(code, package).split() == ["compiling", value]


def test_a_cache_that_cannot_be_written_or_read_is_done_without(tmp_path):
    shutil.copy(Path(kernels.__file__).with_name("compiling.py"), tmp_path)
    (tmp_path / "outer.py").write_text("from compiling import *\n@entry_point\ndef outer(x): return x + 1\n")
    cache = tmp_path / "cache"
    full_disk = "import os\ndef full(*_): raise OSError(28, 'No space left on device')\nos.replace = full"
    code = f"from outer import *\nprint(outer(1))\n{full_disk}\nprint(outer(1.5))"
    assert run_python(code, tmp_path, NUMBA_CACHE_DIR=str(cache)).split() == ["2", "2.5"]
    (index,) = cache.rglob("*.nbi")
    index.write_bytes(b"")
    assert run_python(code, tmp_path, NUMBA_CACHE_DIR=str(cache)).split() == ["2", "2.5"]
