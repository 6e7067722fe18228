"""Fitted rules, judged on made-up recordings that the fitting never saw."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d
from scipy.special import expit

from tcn_model.data.labels import Labels
from tcn_model.scoring.event_fitting import fit_event_rules
from tcn_model.scoring.event_scores import EventLog
from tcn_model.spec import Description, EventRule, Reading
from tcn_model.streams.detector import Detector

MODEL = Description(classes=("calm", "leak"), channels=("x",), background="calm")
PLAIN = {"leak": EventRule(on=0.8, off=0.5)}


def recording(seed, events=20, length=100, pause=300, calm=-3, leak=3, noise=0.0, drift=1):
    """The log-odds are `calm` or `leak`, plus noise that wanders over `drift` steps."""
    random = np.random.default_rng(seed)
    sizes = np.ceil(random.uniform(0.7, 1.3, (events, 2)) * [pause, length]).astype(int)
    codes = np.tile([0, 1], events).repeat(sizes.ravel())
    wander = uniform_filter1d(random.standard_normal(len(codes)), drift) * drift**0.5
    values = expit(np.where(codes, leak, calm) + noise * wander).astype(np.float32)
    return Labels(MODEL.classes, codes, True), np.column_stack([1 - values, values]), [len(codes)]


def mistakes(rules, truth, probabilities, lengths):
    log = EventLog(Detector(MODEL.classes, rules), lengths)
    log.add(probabilities)
    scores = log.scores(truth, None)
    return scores.count - scores.found + scores.false_alarms + scores.repeats


@pytest.mark.parametrize(
    "flaw",
    [
        {"noise": 2},
        {"noise": 2, "drift": 8},
        {"calm": -6, "leak": -1, "noise": 0.3},
        {"calm": 1, "leak": 5, "noise": 0.3},
        {"calm": -6, "leak": -1, "length": 1, "pause": 6},
    ],
    ids=["flickering", "wandering", "timid", "jumpy", "timid spikes"],
)
def test_fitted_rules_make_up_for_a_models_flaws(flaw):
    rules, unseen = fit_event_rules(MODEL, *recording(0, **flaw)), recording(1, **flaw)
    assert mistakes(rules, *unseen) <= 2
    assert mistakes(PLAIN, *unseen) >= 20


def test_only_many_clean_events_earn_a_hasty_rule():
    few, many = (fit_event_rules(MODEL, *recording(0, events))["leak"] for events in (2, 200))
    assert many.min_steps == 1
    assert mistakes({"leak": few}, *recording(1, noise=2)) <= 2
    assert mistakes({"leak": many}, *recording(1, noise=2)) > 20


def test_events_that_come_close_together_stay_apart():
    close = {"length": 200, "pause": 8}
    assert mistakes(fit_event_rules(MODEL, *recording(0, **close)), *recording(1, **close)) == 0


def test_each_class_gets_the_rule_that_it_needs():
    """`fire` never happens, and its false alarms must not teach it to be silent."""
    model = Description(classes=("leak", "jam", "fire"), channels=("x",), thresholds=(0.5,) * 3)
    truth, timid, lengths = recording(0, calm=-7, leak=-2)
    _, jumpy, _ = recording(0, calm=0.5, leak=5)
    holds = truth.indicators()[:, [1, 1, 1]] & [True, True, False]
    probabilities = np.column_stack([timid[:, 1], jumpy[:, 1], jumpy[:, 1]])
    rules = fit_event_rules(model, Labels(model.classes, holds, True), probabilities, lengths)
    assert expit(-7) < rules["leak"].off <= rules["leak"].on < expit(-2)
    assert expit(0.5) < rules["jam"].off <= rules["jam"].on < expit(5)
    assert rules["fire"].on < expit(5)


def test_a_model_that_only_guesses_still_gets_a_quiet_rule():
    guesses = {"calm": 0, "leak": 0, "noise": 3, "events": 300, "length": 10}
    rules, unseen = fit_event_rules(MODEL, *recording(0, **guesses)), recording(1, **guesses)
    assert mistakes(rules, *unseen) < mistakes(PLAIN, *unseen) / 10


def test_with_no_time_to_search_the_rule_still_suits_the_events_length():
    timid = recording(0, length=160, calm=-6, leak=-1)
    [rule] = fit_event_rules(MODEL, *timid, seconds=0).values()
    assert (rule.on, rule.off, rule.min_steps in range(7, 14)) == (0.8, 0.5, True)
    assert fit_event_rules(MODEL, *timid, seconds=600)["leak"].on < expit(-1)


def test_rare_classes_among_many_move_with_the_common_ones():
    model = Description(classes=[f"class {at}" for at in range(60)], channels=("x",))
    codes = np.concatenate([np.arange(60), np.arange(40)]).repeat(4)
    timid = np.where(np.eye(60)[codes], 0.41, 0.01).astype(np.float32)
    rules = fit_event_rules(model, Labels(model.classes, codes, True), timid, [len(codes)])
    assert [0.01 < rule.off <= rule.on < 0.41 for rule in rules.values()] == [True] * 60


def test_with_no_event_to_learn_from_the_rule_is_the_plain_one():
    truth, probabilities, _ = recording(0)
    assert fit_event_rules(MODEL, truth.select(slice(50)), probabilities[:50], [50]) == PLAIN


def test_a_next_token_model_has_no_events():
    tokens = MODEL.model_copy(update={"reading": Reading(next_token=True)})
    assert fit_event_rules(tokens, *recording(0)) is None
