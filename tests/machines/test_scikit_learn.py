from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, LeaveOneGroupOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bids_painpredict.errors import UsageError
from bids_painpredict.machines.registry import load_machine, machine_name
from bids_painpredict.machines.tuning import Problem

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 60, 5))
Y = X[:, 0] + RNG.normal(size=60)
RATINGS = Problem(X, np.column_stack([Y, -2 * Y, 0 * Y])[..., None], np.arange(60) // 20)


def test_each_column_gets_its_own_clone():
    estimator = Ridge(3.0, copy_X=False)
    predictor = load_machine(estimator).fit(RATINGS).predictor
    expected = Ridge(3.0).fit(X, Y).predict(NEW)[:, None] * [1, -2, 0]
    np.testing.assert_allclose(predictor.predict(NEW), expected)
    rescaled = predictor.rescaled(np.full(3, 2.0), np.arange(3.0))
    np.testing.assert_allclose(rescaled.predict(NEW), 2 * expected + np.arange(3))
    assert not hasattr(estimator, "coef_")


def test_a_search_is_given_the_inner_folds():
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 10, 1000]}, cv=LeaveOneGroupOut())
    estimator = make_pipeline(StandardScaler(), search)
    found = load_machine(estimator).fit(replace(RATINGS, y=Y[:, None, None])).predictor.predict(NEW)
    estimator.fit(X, Y, gridsearchcv__groups=RATINGS.inner_fold)
    np.testing.assert_allclose(found[:, 0], estimator.predict(NEW))
    assert machine_name(estimator) == "StandardScaler-GridSearchCV-Ridge"


def test_an_unseeded_estimator_repeats_itself():
    machine = load_machine(RandomForestRegressor(3))
    np.testing.assert_array_equal(*(machine.fit(RATINGS).predictor.predict(NEW) for _ in range(2)))


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        *((each, n) for each in (LogisticRegression(), KNeighborsClassifier(4)) for n in (2, 4)),
        (SVC(decision_function_shape="ovo"), 4),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.8), 2),
    ],
)
def test_the_decided_class_is_the_estimators_own(estimator, classes):
    # Of four classes, training lacks the second.
    labels = (Y > 0).astype(int) if classes == 2 else np.array([0, 2, 3])[np.digitize(Y, [-1, 1])]
    y = (2 * np.eye(classes)[labels] - 1)[:, None, 1 if classes == 2 else 0 :]
    values = (
        load_machine(estimator).fit(replace(RATINGS, y=y, classify=True)).predictor.predict(NEW)
    )
    decided = values[:, 0] > 0 if classes == 2 else values.argmax(axis=1)
    np.testing.assert_array_equal(decided, estimator.fit(X, labels).predict(NEW))


@pytest.mark.parametrize(
    ("machine", "message"),
    [(Ridge, "as an object"), (StandardScaler(), "regressor"), (3, "3"), ("rigde", "mean.*ridge")],
)
def test_what_is_no_machine_is_refused(machine, message):
    with pytest.raises(UsageError, match=message):
        load_machine(machine)


def test_the_wrong_kind_and_saving_are_refused_by_name():
    with pytest.raises(UsageError, match="needs a regressor, which SVC"):
        load_machine(SVC()).fit(RATINGS)
    with pytest.raises(UsageError, match="Cannot save this model: Ridge is"):
        load_machine(Ridge()).fit(RATINGS).predictor.require_arrays("save this model")
