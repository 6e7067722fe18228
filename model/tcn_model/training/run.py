"""One training run, from a dataset to a calibrated classifier.

The first stage trains without the validation data, which then calibrates that model and scores it.
If that leaves room for better, other candidates each have a first stage too, and the best goes on.
Where data is scarce, a second stage trains on with all of it, and the calibration carries over.
"""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import torch
from torch import nn

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.atomic import write_atomically
from tcn_model.data.dataset import Dataset
from tcn_model.errors import TrainingError
from tcn_model.scoring.event_fitting import fit_event_rules
from tcn_model.scoring.scores import Scores, are_chosen, score
from tcn_model.spec import Description, Readout, Reduction
from tcn_model.training.candidates import propose
from tcn_model.training.data.augmentation import choose_augmentations
from tcn_model.training.data.examples import Examples
from tcn_model.training.data.preparation import prepare
from tcn_model.training.data.splits import HELD_GROUPS
from tcn_model.training.export import serialize
from tcn_model.training.fitting import metrics
from tcn_model.training.fitting.checkpoint import Checkpoint
from tcn_model.training.fitting.device import choose_device, seed_generators
from tcn_model.training.fitting.ensemble import Blend, Ensemble, choose_thresholds
from tcn_model.training.fitting.loop import Epoch, Observer, Stage, Supervisor
from tcn_model.training.fitting.metrics import as_probabilities, logits_of
from tcn_model.training.intervals import holds_across_groups
from tcn_model.training.network.frames import Bands
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, FrontEnd, Trunk
from tcn_model.training.recipes import Options, Partner, Recipe, choose_recipe

_CHECKED_SAMPLES, _CHECKED_STEPS = 8, 2048
_TIME_FOR_UPDATES, _TIME_FOR_A_PARTNER = 0.6, 0.12  # shares of a time limit
_TIME_FOR_A_TRIAL = 0.25  # of what is left, for a candidate after the first
# Errors, as shares of a guess's, below which no other candidate is tried.
_GOOD_ENOUGH_SEQUENCES, _GOOD_ENOUGH_STEPS = 0.5, 0.2
_TIME_FOR_EVENTS = 0.25  # of what is left by then
_REDUCTIONS: dict[Readout, list[Reduction]] = {
    "pooled": ["mean", "max"],
    "last": ["last"],
    "per_step": ["none"],
}


@dataclass(frozen=True)
class Fitted:
    """Holds a calibrated classifier."""

    classifier: Classifier
    description: Description

    def probabilities(self, sequences: Sequence[Steps]) -> Floats:
        """Classify the sequences, as [rows, classes]."""
        logits = logits_of(self.classifier, sequences)
        return as_probabilities(logits, self.description.thresholds is not None)


@dataclass(frozen=True)
class Validation:
    """Holds the held-out data, and how the model scored on it."""

    dataset: Dataset
    model: Fitted  # as it stood before it trained on any of `dataset`
    scores: Scores
    right: Array  # for each labelled row


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Holds all that a run ends with, and writes its model file."""

    model: Fitted
    recipe: Recipe
    partner: Partner | None  # unless validation left it out
    validation: Validation | None
    history: list[Epoch]
    went_back_to: int | None  # the best epoch, if later ones were worse
    was_stopped: bool
    was_hurried: bool  # by a time limit
    window: int
    samples: list[Steps]  # on which the file must match the network

    def serialize(self) -> bytes:
        return serialize(self.model.classifier, self.model.description, self.window, self.samples)

    def write(self, path: Path) -> None:
        write_atomically(path, self.serialize())


@dataclass(frozen=True)
class _Trial:
    """Holds a candidate that has trained without the validation data, and been calibrated on it."""

    stages: list[Stage]
    ensemble: Ensemble
    blend: Blend
    scores: list[torch.Tensor]  # each member's, on the validation data
    seconds: float  # that the partner and the calibration took

    def error(self, held: Examples) -> float:
        right = metrics.are_right(self.blend.logits(self.scores), held.targets)
        return 1 - right.float().mean().item()

    def losses(self, held: Examples) -> torch.Tensor:
        return metrics.losses(self.blend.logits(self.scores), held.targets)


class TrainingRun:
    """Trains a model. It lays out its candidates up front, so that a caller can show them first."""

    def __init__(self, dataset: Dataset, options: Options, before_frames: bool = False) -> None:
        """`before_frames` lays the run out as a checkpoint of format 1 or 2 expects."""
        if before_frames:
            options = options.model_copy(update={"stride": options.stride or 1})
        self.data = data = prepare(dataset, options, 0 if before_frames else HELD_GROUPS)
        self.task, self.split, self.description = data.task, data.split, data.description
        self._all, self._kept, self._held = data.everything, data.kept, data.held
        self.device = choose_device(options.device)
        proposed = [options] if before_frames else propose(options, self.task)
        recipes = (
            choose_recipe(one, self.task, self.device.has_bfloat16, before_frames)
            for one in proposed
        )
        self.recipe, *self._others = dict.fromkeys(recipes)

    def fit(
        self,
        observer: Observer | None = None,
        seconds: float = inf,
        checkpoint: Path | None = None,
        resume: bool = False,
    ) -> Outcome:
        """Train for at most about `seconds`, and keep the state at `checkpoint` on the way."""
        state = Checkpoint(checkpoint, self.recipe, self._all, self._kept) if checkpoint else None
        supervisor = Supervisor(observer or Observer(), seconds, state, resume)
        try:
            with self.device.reproducible():
                return self._fit(supervisor, _TIME_FOR_A_PARTNER * seconds)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "allocate" not in str(error):
                raise
            raise TrainingError(
                f"training ran out of {self.device.name} memory; "
                "lower --batch-size, --width, --levels or --kernel-size"
            ) from None

    def _fit(self, supervisor: Supervisor, partner_seconds: float) -> Outcome:
        best = self._best_trial(supervisor, partner_seconds)
        stages, ensemble, recipe = best.stages, best.ensemble, best.stages[0].recipe
        training = recipe.model_dump(exclude_none=True) | {"sequences": self.task.sequences}
        changes = {"delay": recipe.delay, "training": training}
        description = self.description.model_copy(update=changes)

        started = time.perf_counter()
        blend = self._with_balance(best.blend, recipe)
        validation = self._validate(best, blend, description, supervisor)
        partner = recipe.partner if blend.weights[-1] else None
        if validation and not stages[0].was_hurried and (partner or recipe.final_epochs):
            seconds = supervisor.seconds_left - best.seconds - (time.perf_counter() - started)
            stages += self._train_on(stages[0], supervisor, seconds, self._all)
            ensemble = Ensemble(stages[-1].network, self._all, description, recipe, partner_seconds)

        description = validation.model.description if validation else description
        training = description.training | {"updates": sum(stage.updates for stage in stages)}
        description = description.model_copy(update={"training": training})
        longest = _CHECKED_STEPS * recipe.stride
        return Outcome(
            model=Fitted(ensemble.blended(blend), description),
            recipe=recipe,
            partner=partner,
            validation=validation,
            history=[epoch for stage in stages for epoch in stage.history],
            went_back_to=stages[-1].best.epoch if stages[-1].best.is_lost else None,
            was_stopped=supervisor.was_stopped,
            was_hurried=supervisor.was_hurried,
            window=self.task.longest,
            samples=[steps[:longest] for steps in self._all.sequences[:_CHECKED_SAMPLES]],
        )

    def _best_trial(self, supervisor: Supervisor, partner_seconds: float) -> _Trial:
        """Try the candidates in turn, while there is time and much left to gain."""
        recipe, held, tried = self.recipe, self._held, 0
        share = _TIME_FOR_UPDATES * (1 - recipe.final_epochs / recipe.epochs)
        best = self._try(recipe, supervisor, share, partner_seconds)
        if not held:
            return best
        enough = _GOOD_ENOUGH_STEPS if self.task.per_step else _GOOD_ENOUGH_SEQUENCES
        for other in self._others:
            is_enough = best.error(held) <= enough * metrics.error_of_guessing(held)
            if is_enough or supervisor.was_stopped or supervisor.was_hurried:
                break
            supervisor.observer.trying(other)
            trial = self._try(other, supervisor, _TIME_FOR_A_TRIAL, partner_seconds)
            gain, tried = best.losses(held) - trial.losses(held), tried + 1
            if trial.error(held) < best.error(held) and self._is_clear(gain, held):
                best = trial
        if tried:
            supervisor.observer.chose(best.stages[0].recipe)
        return best

    def _is_clear(self, gains: torch.Tensor, held: Examples) -> bool:
        """Judge the validation rows' gains by group if there are several, or else by block."""
        groups = self.split.validation.groups if self.split.validation else None
        if groups is not None and (by_row := held.for_each_row(groups)).min() < by_row.max():
            return holds_across_groups(gains.numpy(), by_row)
        return metrics.is_clearly_positive(metrics.by_block(gains))

    def _try(
        self, recipe: Recipe, supervisor: Supervisor, share_of_time: float, partner_seconds: float
    ) -> _Trial:
        seed_generators(recipe.seed)
        network = build_network(self.description, recipe).to(self.device.name)
        if self.task.multi_label:  # start from each class's odds, which may be far from even
            network.head.bias.data.copy_(self._kept.targets.mean(dim=0).logit(eps=1e-3))
        epochs = range(1, recipe.epochs - recipe.final_epochs + 1)
        stages = [first := self._stage(network, recipe, epochs, self._kept, self._held)]
        supervisor.complete(first, supervisor.seconds_left * share_of_time)
        # A network that was hurried is still changing fast, and no calibration would carry over.
        if first.was_hurried:
            seconds = supervisor.seconds_left - 2 * partner_seconds
            stages += self._train_on(first, supervisor, seconds, self._kept, self._held)

        started, network = time.perf_counter(), stages[-1].network
        ensemble = Ensemble(network, self._kept, self.description, recipe, partner_seconds)
        scores = ensemble.scores(self._held) if self._held else []
        blend = ensemble.calibrate(scores, self._held) if self._held else ensemble.usual_blend
        return _Trial(stages, ensemble, blend, scores, time.perf_counter() - started)

    def _stage(
        self,
        network: Classifier,
        recipe: Recipe,
        epochs: range,
        examples: Examples,
        held: Examples | None,
    ) -> Stage:
        if recipe.streaming:  # they are drawn whole, and each batch is joined anew
            examples = examples.by_sequence()
        augmentations = choose_augmentations(examples, self.description, recipe)
        return Stage(network, recipe, epochs, examples, held, augmentations)

    def _train_on(
        self,
        first: Stage,
        supervisor: Supervisor,
        seconds: float,
        examples: Examples,
        held: Examples | None = None,
    ) -> list[Stage]:
        """Run the second stage, and give it unless it was skipped or stopped."""
        epochs = range(first.epochs.stop, first.recipe.epochs + 1)
        if not epochs or supervisor.was_stopped or first.best.is_lost:
            return []
        second = self._stage(copy.deepcopy(first.network), first.recipe, epochs, examples, held)
        supervisor.complete(second, seconds)
        return [] if supervisor.was_stopped else [second]

    def _validate(
        self, trial: _Trial, blend: Blend, description: Description, supervisor: Supervisor
    ) -> Validation | None:
        """Score a trial's ensemble on the held-out data, and fit its event rules there."""
        if not (self._held and self.split.validation):
            return None
        truth = self._held.truth
        probabilities = as_probabilities(blend.logits(trial.scores), truth.multi_label)
        thresholds = choose_thresholds(probabilities, truth.codes) if truth.multi_label else None
        scores = score(truth, probabilities, thresholds)
        recorded = {"validation_accuracy": scores.accuracy, "validation_count": scores.count}
        changes = {"thresholds": thresholds, "training": {**description.training, **recorded}}
        description = description.model_copy(update=changes)
        if truth.per_step and not self.split.validation.labels_at_instants:
            lengths = self._held.labelled_stretches(1).tolist()
            seconds = _TIME_FOR_EVENTS * supervisor.seconds_left
            rules = fit_event_rules(description, truth, probabilities, lengths, seconds)
            description = description.model_copy(update={"events": rules})
        model = Fitted(trial.ensemble.blended(blend), description)
        right = are_chosen(probabilities, thresholds, truth)
        return Validation(self.split.validation, model, scores, right)

    def _with_balance(self, blend: Blend, recipe: Recipe) -> Blend:
        """With `balance`, shift the logits by Bayes' rule, as if all classes were as common."""
        if not recipe.balance:
            return blend
        counts = torch.tensor(list(self._all.labels.counts().values())).clamp(min=1)
        return Blend(blend.weights, blend.bias - counts.log())


def build_network(description: Description, recipe: Recipe) -> Classifier:
    reductions = _REDUCTIONS[recipe.readout]
    head = nn.Linear(recipe.width * len(reductions), len(description.classes))
    encoder: Scaling | nn.Embedding
    if description.statistics:
        encoder = Scaling(description.statistics, description.gaps)
    else:
        encoder = nn.Embedding(len(description.vocabulary or ()), recipe.width)
        nn.init.normal_(encoder.weight, std=recipe.width**-0.5)
        if recipe.tied_weights:
            head.weight = encoder.weight
    widths, kernel_size = [recipe.width] * recipe.levels, recipe.kernel_size
    front_end = None
    if isinstance(encoder, Scaling) and recipe.stride > 1:
        bands = Bands(len(encoder.low), recipe.stride) if recipe.bands else None
        front_end = FrontEnd(encoder.width, recipe.width, recipe.stride, bands)
    settings = recipe.norm, recipe.dropout, recipe.mixed_precision
    trunk = Trunk(encoder, widths, kernel_size, *settings, front_end)
    if recipe.weight_spread:
        trunk.draw_weights(recipe.weight_spread)
    return Classifier(trunk, [(0, kind) for kind in reductions], head, recipe.stride, recipe.delay)
