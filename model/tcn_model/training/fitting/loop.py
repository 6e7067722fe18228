"""Fits a network's weights, in updates that can be timed, stopped, saved and taken up again."""

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from math import inf, log
from typing import Any

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor, nn

from tcn_model.data.labels.classes import UNLABELLED
from tcn_model.errors import TrainingError
from tcn_model.training.data.augmentation import Augmentation
from tcn_model.training.data.examples import Batch, Examples, Sampler
from tcn_model.training.fitting import metrics
from tcn_model.training.fitting.checkpoint import Checkpoint
from tcn_model.training.fitting.device import seed_generators
from tcn_model.training.fitting.optimizers import Optimizers
from tcn_model.training.network.tcn import Classifier, real_steps
from tcn_model.training.recipes import Recipe

_PATIENCE = 5  # checks
_BLOWN_UP, _RUINED = 5, 10_000  # times the loss of even odds
_SECONDS_BETWEEN_SAVES = 30


@dataclass(frozen=True)
class Epoch:
    """Records one check. The training figures are means over the labels seen since the last."""

    number: int
    loss: float
    accuracy: float
    validation_loss: float | None
    validation_accuracy: float | None
    seconds: float


@dataclass
class EarlyStopping:
    """Remembers the weights that validated best, and says when to go back to them."""

    patience: int | None
    weights: dict[str, Tensor] = field(default_factory=dict)
    losses: Tensor | None = None
    epoch: int = 0
    checks_since: int = 0
    is_lost: bool = False  # whether the network is now worse than it was

    def consider(self, network: nn.Module, epoch: int, row_losses: Tensor) -> None:
        losses = metrics.by_block(row_losses)
        if self.losses is None or losses.mean() < self.losses.mean():
            self.weights = copy.deepcopy(network.state_dict())
            self.losses, self.epoch, self.checks_since, self.is_lost = losses, epoch, 0, False
            return
        self.checks_since += 1
        # A few rows are noisy, so unless the user set a patience, the rise must be clear.
        rise = losses - self.losses
        self.is_lost = self.patience is not None or metrics.is_clearly_positive(rise)

    @property
    def is_time_to_stop(self) -> bool:
        return self.is_lost and self.checks_since >= (self.patience or _PATIENCE)


@dataclass
class _Totals:
    """Adds up the training figures since the last check."""

    loss: float = 0
    right: int = 0
    rows: int = 0
    seconds: float = 0


class Stage:
    """Takes a network once through the schedule, on the device that the network is on.

    Each update draws its random numbers from its own place in the run, so a stage that is resumed
    ends with the same weights as one that never stopped.
    """

    def __init__(
        self,
        network: Classifier,
        recipe: Recipe,
        epochs: range,
        examples: Examples,
        validation: Examples | None = None,
        augmentations: Sequence[Augmentation] = (),
    ) -> None:
        self.network, self._device = network, network.head.weight.device
        self.history: list[Epoch] = []
        self.progress = 0.0
        self.best = EarlyStopping(recipe.patience)
        self.recipe, self.epochs = recipe, epochs
        self._examples, self._validation, self._augmentations = examples, validation, augmentations
        self._sampler = Sampler(examples, recipe)
        self._optimizers = Optimizers(network, recipe)
        classes = len(examples.labels.names)
        self._even_odds = classes * log(2) if examples.labels.multi_label else log(classes)
        self.updates = 0
        self._totals = _Totals()

    def run(self, seconds: float = inf) -> Iterator[Epoch | None]:
        """Yield after each update, with the epoch if it was checked. Hurry to fit `seconds`."""
        started, resumed_at = time.perf_counter(), self.progress
        batches = self._sampler.batches
        while self.progress < 1:
            done, first_batch = divmod(self.updates, batches)
            epoch = self.epochs[done]
            random = np.random.default_rng([self.recipe.seed, epoch])
            plan = zip(
                self._sampler.epoch(random), random.integers(2**63, size=batches), strict=True
            )
            for spans, seed in list(plan)[first_batch:]:
                seed_generators(seed, self._device)
                self._update((self._examples.recordings or self._examples).batch(spans), epoch)
                by_time = (time.perf_counter() - started) / max(seconds, 1e-3) * (1 - resumed_at)
                by_count = self.updates / (batches * len(self.epochs))
                self.progress = min(1, max(by_count, resumed_at + by_time))
                is_due = self.updates % (batches * self.recipe.check_every) == 0
                yield self._check(epoch) if is_due or self.progress == 1 else None
                if self.progress == 1:
                    break

    @property
    def was_hurried(self) -> bool:
        is_short = self.updates < self._sampler.batches * len(self.epochs)
        return self.progress == 1 and is_short and not self.best.is_time_to_stop

    def keep_best(self) -> None:
        """Go back to the weights that validated best, if the present ones are worse."""
        if self.progress < 1 and self._totals.rows:
            self._check(self.epochs[(self.updates - 1) // self._sampler.batches])
        if self.best.is_lost:
            self.network.load_state_dict(self.best.weights)
        self._require_recovery()

    @property
    def identity(self) -> str:
        """What tells it from a run's other stages, in a checkpoint."""
        recipe = self.recipe.model_dump_json(exclude={"mixed_precision"})
        return f"{recipe} {self.epochs} {self._validation is None}"

    def state_dict(self) -> dict[str, Any]:
        return {
            "identity": self.identity,
            "network": self.network.state_dict(),
            "optimizers": self._optimizers.state_dict(),
            "updates": self.updates,
            "progress": self.progress,
            "totals": asdict(self._totals),
            "best": vars(self.best),
            "history": [asdict(epoch) for epoch in self.history],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimizers.load_state_dict(state["optimizers"])
        self.updates, self.progress = state["updates"], state["progress"]
        self._totals, self.best = _Totals(**state["totals"]), EarlyStopping(**state["best"])
        self.history = [Epoch(**epoch) for epoch in state["history"]]

    def _update(self, batch: Batch, epoch: int) -> None:
        started = time.perf_counter()
        for augment in self._augmentations:
            batch = augment(batch)
        sequences, lengths, targets = batch.to(self._device)
        if not self.network.training:
            self.network.train()
        features = self.network.features(sequences, lengths)
        if features.ndim == 3:
            logits, targets = self._at_labelled_steps(features, lengths, targets)
        else:
            logits = self.network.head(features)
        shifted = logits + self._sampler.logit_shift.to(self._device)
        loss = metrics.losses(shifted, targets, self.recipe.label_smoothing).mean()
        self._require_below(_RUINED * self._even_odds, loss.item(), epoch)
        self._optimizers.update(loss, self.progress)

        self.updates += 1
        self._totals.loss += metrics.losses(logits.detach(), targets).sum().item()
        self._totals.right += int(metrics.are_right(logits, targets).sum())
        self._totals.rows += len(targets)
        self._totals.seconds += time.perf_counter() - started

    def _at_labelled_steps(
        self, features: Tensor, lengths: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Give the logits and targets of the steps that have a label, and have had their delay."""
        network, time = self.network, int(lengths.max())
        real = real_steps(lengths, time)
        counts = real_steps(lengths - network.delay, time)[real]
        if self._examples.labelled_steps:
            counts &= targets != UNLABELLED
        if not counts.any():
            counts = targets != UNLABELLED if targets.ndim == 1 else ~counts
        wanted = network.answering_frames(lengths, time)[real][counts]
        frames, repeats = torch.unique_consecutive(wanted, return_counts=True)
        logits = network.head(features.flatten(0, 1)[frames])
        return logits.repeat_interleave(repeats, dim=0), targets[counts]

    def _check(self, number: int) -> Epoch:
        totals, self._totals = self._totals, _Totals()
        loss = accuracy = None
        if self._validation:
            logits = metrics.labelled_logits(self.network, self._validation)
            targets = self._validation.targets
            row_losses = metrics.losses(logits, targets)
            loss = row_losses.mean().item()
            accuracy = int(metrics.are_right(logits, targets).sum()) / len(targets)
            self._require_below(inf, loss, number)
            # Just after a join the class is a guess, so that loss rises while the rest improves.
            if self.recipe.patience or not self.recipe.streaming:
                self.best.consider(self.network, number, row_losses)
                # With every answer right, a loss can rise only to where smoothing holds it.
                self.best.is_lost &= accuracy < 1 or self.recipe.patience is not None
            if self.best.is_time_to_stop:
                self.progress = 1
        mean_loss, mean_right = totals.loss / totals.rows, totals.right / totals.rows
        self.history.append(Epoch(number, mean_loss, mean_right, loss, accuracy, totals.seconds))
        return self.history[-1]

    def _require_below(self, limit: float, loss: float, epoch: int) -> None:
        if not loss < limit:
            raise TrainingError(
                f"training diverged: the loss reached {loss:.3g} in epoch {epoch}, so no model was "
                f"written; try a --learning-rate below {self.recipe.learning_rate:g}"
            )

    def _require_recovery(self) -> None:
        """Refuse a network that only guesses, as one may after its loss blew up for a while."""
        labels = self._examples.truth
        shares = np.array(list(labels.counts().values())) / len(labels.codes)
        guessing = (entr(shares) + labels.multi_label * entr(1 - shares)).sum()
        last = self.best.epoch if self.best.is_lost else self.history[-1].number
        [*_, kept] = (epoch for epoch in self.history if epoch.number == last)
        if kept.loss > 0.9 * guessing:
            worst = max(self.history, key=lambda epoch: epoch.loss)
            self._require_below(_BLOWN_UP * self._even_odds, worst.loss, worst.number)


class Observer:
    """Hears how a run is going, and may stop it. This one does neither."""

    wants_to_stop = False

    def trying(self, recipe: Recipe) -> None:
        """Hear that another candidate's trial begins."""

    def chose(self, recipe: Recipe) -> None:
        """Hear which candidate did best, where several were tried."""

    def updated(self, epochs: float) -> None:
        """Hear of an update, with the epochs that are done by now."""

    def finished_epoch(self, epoch: Epoch) -> None:
        """Hear the figures of an epoch that was checked."""


class Supervisor:
    """Takes a run through its stages: shows them, times them, saves them, and stops when asked."""

    def __init__(
        self, observer: Observer, seconds: float, checkpoint: Checkpoint | None, resume: bool
    ) -> None:
        self.observer, self._checkpoint = observer, checkpoint
        self._deadline = time.perf_counter() + seconds
        self._resumed = checkpoint.load() if checkpoint and resume else []
        self._stages: list[Stage] = []
        self.was_stopped = False

    @property
    def was_hurried(self) -> bool:
        return any(stage.was_hurried for stage in self._stages)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    def complete(self, stage: Stage, seconds: float) -> None:
        """Run the stage from where it was left, and end on its best weights."""
        # With a time limit, a close choice between candidates may fall the other way this time.
        if self._resumed and self._resumed[0].get("identity", stage.identity) != stage.identity:
            self._resumed = []
        if self._resumed:
            stage.load_state_dict(self._resumed.pop(0))
        self._stages.append(stage)
        saved_at = time.perf_counter()
        for epoch in stage.run(seconds):
            self.observer.updated(stage.epochs.start - 1 + stage.progress * len(stage.epochs))
            if epoch:
                self.observer.finished_epoch(epoch)
            self.was_stopped = self.observer.wants_to_stop and stage.progress < 1
            if self.was_stopped or time.perf_counter() - saved_at > _SECONDS_BETWEEN_SAVES:
                self._save()
                saved_at = time.perf_counter()
            if self.was_stopped:
                break
        stage.keep_best()
        if not self.was_stopped:  # so that nothing is lost if the model can't be written
            self._save()

    def _save(self) -> None:
        if self._checkpoint:
            # A resumed stage that is still to come must stay in the file.
            self._checkpoint.save([stage.state_dict() for stage in self._stages] + self._resumed)
