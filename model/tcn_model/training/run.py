"""One training run, from a dataset to a calibrated classifier.

The first stage trains without the validation data, which then calibrates that model and scores it.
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

from tcn_model.arrays import Floats, Steps
from tcn_model.atomic import write_atomically
from tcn_model.data.dataset import Dataset
from tcn_model.errors import TrainingError
from tcn_model.scoring.event_fitting import fit_event_rules
from tcn_model.scoring.scores import Scores, score
from tcn_model.spec import Description, Readout, Reduction
from tcn_model.training.data.augmentation import choose_augmentations
from tcn_model.training.data.examples import Examples
from tcn_model.training.data.preparation import prepare
from tcn_model.training.export import serialize
from tcn_model.training.fitting.baseline import Baseline
from tcn_model.training.fitting.checkpoint import Checkpoint
from tcn_model.training.fitting.device import choose_device, seed_generators
from tcn_model.training.fitting.ensemble import Blend, Ensemble, choose_thresholds
from tcn_model.training.fitting.loop import Epoch, Observer, Stage, Supervisor
from tcn_model.training.fitting.metrics import as_probabilities, logits_of
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, Trunk
from tcn_model.training.recipes import Options, Recipe, choose_recipe

_CHECKED_SAMPLES, _CHECKED_STEPS = 8, 2048
_TIME_FOR_UPDATES, _TIME_FOR_A_PARTNER = 0.6, 0.12  # shares of a time limit
_TIME_FOR_EVENTS = 0.25  # of what is left by then
_REDUCTIONS: dict[Readout, list[Reduction]] = {
    "pooled": ["mean", "max"],
    "last": ["last"],
    "per_step": ["none"],
}


@dataclass(frozen=True)
class Fitted:
    """Holds a calibrated classifier, and the linear baseline that saw the same data."""

    classifier: Classifier
    description: Description
    baseline: Baseline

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


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Holds all that a run ends with, and writes its model file."""

    model: Fitted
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


class TrainingRun:
    """Trains a model. It makes every choice up front, so that a caller can show them first."""

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self.data = data = prepare(dataset, options)
        self.task, self.split = data.task, data.split
        self._all, self._kept, self._held = data.everything, data.kept, data.held
        self.device = choose_device(options.device)
        self.recipe = choose_recipe(options, self.task, self.device.has_bfloat16)
        training = self.recipe.model_dump(exclude_none=True) | {"sequences": self.task.sequences}
        self.description = data.description.model_copy(update={"training": training})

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
        recipe = self.recipe
        epochs, cut = range(1, recipe.epochs + 1), recipe.epochs - recipe.final_epochs
        first = self._stage(self._new_network(), epochs[:cut], self._kept, self._held)
        supervisor.complete(first, supervisor.seconds_left * _TIME_FOR_UPDATES * cut / len(epochs))

        started = time.perf_counter()
        ensemble = Ensemble(first.network, self._kept, self.description, recipe, partner_seconds)
        blend, validation = self._validate(ensemble, supervisor)
        seconds_to_finish = time.perf_counter() - started
        if validation and recipe.uses_all_data:
            network = self._train_on(first, epochs[cut:], supervisor, seconds_to_finish)
            ensemble = Ensemble(network, self._all, self.description, recipe, partner_seconds)

        description = validation.model.description if validation else self.description
        training = description.training | {"updates": supervisor.updates}
        description = description.model_copy(update={"training": training})
        return Outcome(
            model=Fitted(ensemble.blended(blend), description, ensemble.baseline),
            validation=validation,
            history=supervisor.history,
            went_back_to=first.best.epoch if first.best.is_lost else None,
            was_stopped=supervisor.was_stopped,
            was_hurried=supervisor.was_hurried,
            window=self.task.longest,
            samples=[steps[:_CHECKED_STEPS] for steps in self._all.sequences[:_CHECKED_SAMPLES]],
        )

    def _new_network(self) -> Classifier:
        seed_generators(self.recipe.seed)
        network = build_network(self.description, self.recipe)
        if self.task.multi_label:  # start from each class's odds, which may be far from even
            network.head.bias.data.copy_(self._kept.targets.mean(dim=0).logit(eps=1e-3))
        return network.to(self.device.name)

    def _stage(
        self, network: Classifier, epochs: range, examples: Examples, held: Examples | None = None
    ) -> Stage:
        if self.recipe.streaming:  # they are drawn whole, and each batch is joined anew
            examples = examples.by_sequence()
        augmentations = choose_augmentations(examples, self.description, self.recipe)
        return Stage(network, self.recipe, epochs, examples, held, augmentations)

    def _train_on(
        self, first: Stage, epochs: range, supervisor: Supervisor, seconds_to_finish: float
    ) -> Classifier:
        """Run the second stage. If it is skipped or stopped, return the first stage's network."""
        if not epochs or supervisor.was_stopped or first.best.is_lost:
            return first.network
        second = self._stage(copy.deepcopy(first.network), epochs, self._all)
        supervisor.complete(second, supervisor.seconds_left - seconds_to_finish)
        return first.network if supervisor.was_stopped else second.network

    def _validate(
        self, ensemble: Ensemble, supervisor: Supervisor
    ) -> tuple[Blend, Validation | None]:
        """Calibrate and score the ensemble on the held-out data, and fit its event rules there."""
        if not (self._held and self.split.validation):
            return self._with_balance(ensemble.usual_blend), None
        truth, member_scores = self._held.truth, ensemble.scores(self._held)
        blend = self._with_balance(ensemble.calibrate(member_scores, self._held))
        probabilities = as_probabilities(blend.logits(member_scores), truth.multi_label)
        thresholds = choose_thresholds(probabilities, truth.codes) if truth.multi_label else None
        scores = score(truth, probabilities, thresholds)
        recorded = {"validation_accuracy": scores.accuracy, "validation_count": scores.count}
        changes = {"thresholds": thresholds, "training": {**self.description.training, **recorded}}
        description = self.description.model_copy(update=changes)
        if truth.per_step and not self.split.validation.labels_at_instants:
            lengths = self._held.labelled_stretches(1).tolist()
            seconds = _TIME_FOR_EVENTS * supervisor.seconds_left
            rules = fit_event_rules(description, truth, probabilities, lengths, seconds)
            description = description.model_copy(update={"events": rules})
        model = Fitted(ensemble.blended(blend), description, ensemble.baseline)
        return blend, Validation(self.split.validation, model, scores)

    def _with_balance(self, blend: Blend) -> Blend:
        """With `balance`, shift the logits by Bayes' rule, as if all classes were as common."""
        if not self.recipe.balance:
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
    trunk = Trunk(encoder, widths, kernel_size, recipe.norm, recipe.dropout, recipe.mixed_precision)
    if recipe.weight_spread:
        trunk.draw_weights(recipe.weight_spread)
    return Classifier(trunk, [(0, reduction) for reduction in reductions], head)
