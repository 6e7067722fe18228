"""Fits a network's weights, in updates that can be stopped and taken up again."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import inf, log
from typing import Any

import numpy as np
from scipy.special import entr

from tcn_model.errors import TrainingError
from tcn_model.history import Epoch
from tcn_model.training.augmentation import Augmentation
from tcn_model.training.device import seed_generators
from tcn_model.training.examples import Batch, Examples
from tcn_model.training.inference import are_right, logits_of, losses
from tcn_model.training.network import Classifier, real_steps
from tcn_model.training.optimizers import Optimizers
from tcn_model.training.recipes import Recipe
from tcn_model.training.sampling import Sampler
from tcn_model.training.stopping import Best

_BLOWN_UP, _RUINED = 5, 10_000  # times the loss of even odds


@dataclass
class _Totals:
    """Since the last check."""

    loss: float = 0
    right: int = 0
    rows: int = 0
    seconds: float = 0


class Stage:
    """One run through the schedule, on the device that `network` is on.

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
        self.best = Best(recipe.patience)
        self._recipe, self.epochs = recipe, epochs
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
            random = np.random.default_rng([self._recipe.seed, epoch])
            plan = zip(
                self._sampler.epoch(random), random.integers(2**63, size=batches), strict=True
            )
            for spans, seed in list(plan)[first_batch:]:
                seed_generators(seed, self._device)
                self._update(self._examples.batch(spans), epoch)
                by_time = (time.perf_counter() - started) / max(seconds, 1e-3) * (1 - resumed_at)
                by_count = self.updates / (batches * len(self.epochs))
                self.progress = min(1, max(by_count, resumed_at + by_time))
                is_due = self.updates % (batches * self._recipe.check_every) == 0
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

    def state_dict(self) -> dict[str, Any]:
        return {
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
        self._totals, self.best = _Totals(**state["totals"]), Best(**state["best"])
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
            features = features[real_steps(lengths, features.shape[1])]
        logits = self.network.head(features)
        shifted = logits + self._sampler.logit_shift.to(self._device)
        loss = losses(shifted, targets, self._recipe.label_smoothing).mean()
        self._require_below(_RUINED * self._even_odds, loss.item(), epoch)
        self._optimizers.update(loss, self.progress)

        self.updates += 1
        self._totals.loss += losses(logits.detach(), targets).sum().item()
        self._totals.right += int(are_right(logits, targets).sum())
        self._totals.rows += len(targets)
        self._totals.seconds += time.perf_counter() - started

    def _check(self, number: int) -> Epoch:
        totals, self._totals = self._totals, _Totals()
        loss = accuracy = None
        if self._validation:
            logits = logits_of(self.network, self._validation.sequences)
            targets = self._validation.targets
            row_losses = losses(logits, targets)
            loss = row_losses.mean().item()
            accuracy = int(are_right(logits, targets).sum()) / len(targets)
            self._require_below(inf, loss, number)
            # Just after a join the class is a guess, so that loss rises while the rest improves.
            if self._recipe.patience or not self._recipe.streaming:
                self.best.consider(self.network, number, row_losses)
            if self.best.is_time_to_stop:
                self.progress = 1
        mean_loss, mean_right = totals.loss / totals.rows, totals.right / totals.rows
        self.history.append(Epoch(number, mean_loss, mean_right, loss, accuracy, totals.seconds))
        return self.history[-1]

    def _require_below(self, limit: float, loss: float, epoch: int) -> None:
        if not loss < limit:
            raise TrainingError(
                f"training diverged: the loss reached {loss:.3g} in epoch {epoch}, so no model was "
                f"written; try a --learning-rate below {self._recipe.learning_rate:g}"
            )

    def _require_recovery(self) -> None:
        """A loss can blow up for a while, and leave a network that only guesses."""
        labels = self._examples.labels
        shares = np.array(list(labels.counts().values())) / len(labels.codes)
        guessing = (entr(shares) + labels.multi_label * entr(1 - shares)).sum()
        last = self.best.epoch if self.best.is_lost else self.history[-1].number
        [*_, kept] = (epoch for epoch in self.history if epoch.number == last)
        if kept.loss > 0.9 * guessing:
            worst = max(self.history, key=lambda epoch: epoch.loss)
            self._require_below(_BLOWN_UP * self._even_odds, worst.loss, worst.number)
