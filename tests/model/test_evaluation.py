import numpy as np
import pytest
from sklearn import metrics

import tcn_model
from tcn_model.data.dataset import one_for_each_place
from tcn_model.evaluation import evaluate


def dataset_for(case, labels):
    random = np.random.default_rng(0)
    sequences = [5 * case.signal(random, 6) for _ in labels]
    return one_for_each_place("data", sequences, ["somewhere"] * len(labels), labels)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("names", [("rest", "tap", "wave"), ("tap", "unheard-of")])
def test_the_figures_are_scikit_learns(case_named, names):
    case = case_named("last")
    model = tcn_model.load(case.path)
    truth = np.random.default_rng(1).choice(names, 200).tolist()
    dataset = dataset_for(case, truth)
    predicted = [answer.label for answer in model.predict(dataset.sequences)]

    scores = evaluate(model, dataset)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    balanced = metrics.balanced_accuracy_score(truth, predicted)
    assert scores.balanced_accuracy == pytest.approx(balanced)
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    confusion = metrics.confusion_matrix(truth, predicted, labels=scores.classes)
    assert scores.confusion == confusion.tolist()
    by_class = metrics.precision_recall_fscore_support(
        truth, predicted, labels=scores.classes, zero_division=0
    )
    ours = [(row.precision, row.recall, row.f1, row.count) for row in scores.per_class.values()]
    np.testing.assert_allclose(ours, np.transpose(by_class))


def test_data_with_wholly_other_labels_is_refused(case_named):
    case = case_named("last")
    with pytest.raises(tcn_model.DataError, match="none of the labels"):
        evaluate(tcn_model.load(case.path), dataset_for(case, ["0", "1"]))
