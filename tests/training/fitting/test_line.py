import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tcn_model.training.data.examples import Examples, describe
from tcn_model.training.fitting.line import fit_line_on_steps
from tcn_model.training.fitting.metrics import logits_of
from tests.training.tasks import dataset_of


@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_scikit_learns_logistic_regression(classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=(2, 500))
    steps = random.normal(labels[..., None] * [1, -30] + [1000, 0], [1, 50])
    training, test = (dataset_of([steps[at]], [labels[at]], per_step=True) for at in (0, 1))
    description = describe(training)
    line = fit_line_on_steps(Examples.of(training, description, True), description)

    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(steps[0], labels[0])
    answers = logits_of(line, test.sequences).softmax(dim=1)
    assert_allclose(answers, reference.predict_proba(steps[1]), atol=2e-3)
