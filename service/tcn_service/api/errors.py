"""Words each failure as the problem details of RFC 9457, or under /v2 as that protocol does."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from tcn_model import DataError, InputError
from tcn_service.api.routing import encode
from tcn_service.api.v2.protocol import is_in_protocol
from tcn_service.problems import Overloaded, Problem
from tcn_service.scheduler import Abandoned

MEDIA_TYPE = "application/problem+json"
CLIENT_CLOSED_REQUEST = 499  # nobody is left to read it
_REFUSED = (Problem, InputError, DataError, MemoryError)
_GONE = (Abandoned, ClientDisconnect)
EXPECTED = (*_REFUSED, *_GONE)
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def as_problem(error: Exception) -> Problem:
    _let_go(error)
    if isinstance(error, MemoryError):
        return Overloaded("the server has no memory for this request now; try again shortly")
    return error if isinstance(error, Problem) else Problem(str(error))


def _let_go(error: Exception) -> None:
    """Drop an error's frames, which hold the body and often the error too, in a cycle."""
    error.__traceback__ = error.__context__ = None


def handle_errors(app: FastAPI) -> None:
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, _failed)
    app.exception_handler(RequestValidationError)(_invalid_parameter)
    app.exception_handler(HTTPException)(_no_such_route)


def response_to(path: str, error: Exception) -> Response:
    if isinstance(error, _REFUSED):
        return refusal(path, as_problem(error))
    if isinstance(error, _GONE):
        _let_go(error)
        return Response(status_code=CLIENT_CLOSED_REQUEST)
    problem = Problem("the server failed on this request; its log has the cause")
    return refusal(path, problem, HTTPStatus.INTERNAL_SERVER_ERROR)


def refusal(path: str, problem: Problem, status: int | None = None) -> Response:
    problem.status = HTTPStatus(status or problem.status)
    headers = _HEADERS.get(problem.status)
    if not is_in_protocol(path):
        return Response(encode(problem.document()), problem.status, headers, MEDIA_TYPE)
    status = HTTPStatus.BAD_REQUEST if problem.status == Problem.status else problem.status
    error = {"error": problem.document()["detail"], **problem.members}
    return Response(encode(error), status, headers, "application/json")


async def _failed(request: Request, error: Exception) -> Response:
    return response_to(request.scope["path"], error)


async def _invalid_parameter(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    problem = Problem(f"{first['loc'][-1]}: {first['msg']}, got {first['input']!r:.60}")
    return refusal(request.scope["path"], problem)


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    detail = (
        f"{request.method} {request.scope['path']:.200}: {error.detail}; /docs lists the routes"
    )
    response = refusal(request.scope["path"], Problem(detail), error.status_code)
    if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        routes = [one for one in request.app.routes if one.matches(request.scope)[0] != Match.NONE]
        allowed = {method for route in routes for method in getattr(route, "methods", ["GET"])}
        response.headers["Allow"] = ", ".join(sorted(allowed))
    return response
