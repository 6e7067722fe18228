import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import tcn_model
from tcn_model import DataError, TCNClassifier
from tcn_model.training.recipes import Options
from tests.training.tasks import ramps

TINY = {"width": 8, "epochs": 4, "filters": 90}


@pytest.fixture(scope="module")
def data():
    sequences, labels = ramps(np.random.default_rng(0))
    return np.array(sequences), np.array(["up", "down"])[labels]


def test_it_has_every_option_that_applies_to_arrays():
    expected = {*Options.model_fields, "max_time"} - {"tied_weights"}
    assert set(TCNClassifier().get_params()) == expected


def test_cross_validation_takes_arrays_and_lists_of_any_lengths(data):
    assert cross_val_score(TCNClassifier(**TINY), *data, cv=2, scoring="roc_auc").min() > 0.95
    ragged = ramps(np.random.default_rng(0), lengths=list(range(10, 58)))
    assert cross_val_score(TCNClassifier(**TINY), *ragged, cv=2).min() > 0.8


def test_a_grid_search_picks_the_setting_that_learns(data):
    grid = {"learning_rate": [1e-9, 0.01]}
    search = GridSearchCV(TCNClassifier("paper", epochs=25), grid, cv=2).fit(*data)
    assert (search.best_params_, search.score(*data)) == ({"learning_rate": 0.01}, 1)


@pytest.mark.parametrize("options", [TINY, {"recipe": "paper", "epochs": 4}])
def test_its_pickle_and_its_model_file_answer_as_it_does(data, tmp_path, options):
    fitted = TCNClassifier(**options).fit(*data)
    fitted.save(tmp_path / "model.onnx")
    answers = tcn_model.load(tmp_path / "model.onnx").predict(data[0])
    assert [answer.label for answer in answers] == fitted.predict(data[0]).tolist()
    copied = pickle.loads(pickle.dumps(fitted)).predict_proba(data[0])
    np.testing.assert_allclose([answer.values for answer in answers], copied, atol=1e-4)


def test_a_matrix_of_labels_gives_a_matrix(data):
    holds = np.column_stack([data[1] == "up", data[1] == "down", np.ones(48)]).astype(int)
    assert np.array_equal(TCNClassifier(**TINY).fit(data[0], 2 * holds - 1).predict(data[0]), holds)


def test_with_streaming_a_sequence_gets_the_answer_of_its_last_step(data):
    fitted = TCNClassifier(streaming=True, background="up", width=8, epochs=30).fit(*data)
    assert fitted.score(*data) > 0.95
    with pytest.raises(ValueError, match="background: expected a class of y"):
        TCNClassifier(streaming=True, background="rest").fit(*data)


def test_mistakes_are_named(data):
    with pytest.raises(NotFittedError):
        TCNClassifier().predict(data[0])
    with pytest.raises(ValueError, match="width: Input should be greater"):
        TCNClassifier(width=0).fit(*data)
    with pytest.raises(DataError, match="continuous"):
        TCNClassifier().fit(data[0], np.linspace(0, 1, 48))
    fitted = TCNClassifier(**TINY).fit(*data)
    with pytest.raises(DataError, match="expected 1 channels, got 12"):
        fitted.predict(data[0].mT)
    with pytest.raises(DataError, match="trained without gaps"):
        fitted.predict([[0, np.nan]])


def test_the_columns_of_data_frames_go_by_name(data):
    frames = [pd.DataFrame({"x": steps.ravel(), "y": -3 * steps.ravel()}) for steps in data[0]]
    fitted = TCNClassifier(**TINY).fit(frames, data[1])
    turned = [frame[["y", "x"]] for frame in frames]
    np.testing.assert_array_equal(fitted.predict_proba(turned), fitted.predict_proba(frames))
    with pytest.raises(DataError, match="'y' is missing"):
        fitted.predict([frames[0].rename(columns={"y": "z"})])
