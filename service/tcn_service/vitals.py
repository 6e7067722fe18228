"""What one worker knows of its own condition."""

from dataclasses import dataclass

from tcn_service.budget import Budget
from tcn_service.telemetry.exposition import Exposition


@dataclass
class Vitals:
    budget: Budget
    exposition: Exposition
    is_stopping: bool = False
