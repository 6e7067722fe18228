"""The two ways in which a call fails."""

from typing import Any

from tcn_model.errors import TCNError


class Unreachable(TCNError):
    """No reply came, for as long as the client was told to try."""


class Refused(TCNError):
    """The server said no. `problem` holds its problem details."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem['detail']} (HTTP {self.status})"
