"""What is known of one request or socket while it lasts."""

from starlette.requests import HTTPConnection

from tcn_service.api.admission.access import NOBODY, Headers
from tcn_service.budget import Budget, Claim
from tcn_service.limits import MOST_PROBABILITIES, MOST_STEPS, require_at_most

VISIT = "tcn.visit"
_BYTES_A_PROBABILITY = 30


class Visit(Claim):
    __slots__ = ("body_size", "headers", "owner")

    def __init__(self, headers: Headers, budget: Budget) -> None:
        Claim.__init__(self, budget)
        self.headers = headers
        self.owner = NOBODY
        self.body_size = 0  # once it has been read and inflated


def visit_of(connection: HTTPConnection) -> Visit:
    visit: Visit = connection.scope[VISIT]
    return visit


def make_room(connection: HTTPConnection, steps: int, probabilities: int) -> int:
    """Refuse work that is past a limit, or whose reply has no room now; give the reply's size."""
    require_at_most(MOST_STEPS, steps, "steps")
    require_at_most(MOST_PROBABILITIES, probabilities, "probabilities in the reply")
    size = probabilities * _BYTES_A_PROBABILITY
    connection.scope[VISIT].grow(size)
    return size
