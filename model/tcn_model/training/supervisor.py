"""Takes a run through its stages: shows them, times them, saves them, and stops when asked."""

import time

from tcn_model.history import Epoch
from tcn_model.training.checkpoint import Checkpoint
from tcn_model.training.loop import Stage

_SECONDS_BETWEEN_SAVES = 30


class Observer:
    """Hears how a run is going, and may stop it. This one does neither."""

    wants_to_stop = False

    def updated(self, epochs: float) -> None:
        pass

    def finished_epoch(self, epoch: Epoch) -> None:
        pass


class Supervisor:
    def __init__(
        self, observer: Observer, seconds: float, checkpoint: Checkpoint | None, resume: bool
    ) -> None:
        self._observer, self._checkpoint = observer, checkpoint
        self._deadline = time.perf_counter() + seconds
        self._resumed = checkpoint.load() if checkpoint and resume else []
        self._stages: list[Stage] = []
        self.was_stopped = False

    @property
    def history(self) -> list[Epoch]:
        return [epoch for stage in self._stages for epoch in stage.history]

    @property
    def updates(self) -> int:
        return sum(stage.updates for stage in self._stages)

    @property
    def was_hurried(self) -> bool:
        return any(stage.was_hurried for stage in self._stages)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.perf_counter()

    def complete(self, stage: Stage, seconds: float) -> None:
        """Run the stage from where it was left, and end on its best weights."""
        if self._resumed:
            stage.load_state_dict(self._resumed.pop(0))
        self._stages.append(stage)
        saved_at = time.perf_counter()
        for epoch in stage.run(seconds):
            self._observer.updated(stage.epochs.start - 1 + stage.progress * len(stage.epochs))
            if epoch:
                self._observer.finished_epoch(epoch)
            self.was_stopped = self._observer.wants_to_stop and stage.progress < 1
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
