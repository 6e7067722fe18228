import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tcn_model.training.data.examples import Examples, describe
from tcn_model.training.fitting.baseline import Baseline
from tests.training.tasks import dataset_of


@pytest.mark.parametrize("classes", [2, 3])
def test_for_steps_it_is_scikit_learns_logistic_regression(classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=(2, 500))
    steps = random.normal(labels[..., None] * [1, -30] + [1000, 0], [1, 50])
    training, test = (dataset_of([steps[at]], [labels[at]], per_step=True) for at in (0, 1))
    description = describe(training)
    scores = Baseline(Examples.of(training, description, True), description).score(test)

    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(steps[0], labels[0])
    assert scores.accuracy == reference.score(steps[1], labels[1])
    expected = log_loss(labels[1], reference.predict_proba(steps[1]))
    assert scores.log_loss == pytest.approx(expected, abs=1e-3)
