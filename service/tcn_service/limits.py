"""The fixed limits on one request, which keep its memory and its reply within bounds."""

from tcn_service.problems import TooLarge

MOST_SEQUENCES = 100_000
MOST_STEPS = 10_000_000
MOST_CHUNKS = 20_000
MOST_JSON_LISTS = 4_000_000  # and objects; nearly all of them are steps
MOST_JSON_DEPTH = 1024  # the parsers' own limit
MOST_PROBABILITIES = 5_000_000  # in a reply
MOST_VALUES_READ = 5_000_000  # from a file, to be sent back
MOST_TRACE_POINTS = 10_000  # from a chunk
MOST_RECOMPUTED_STEPS = 2_000_000  # a full pooled window is run again for each trace point
MOST_BATCH_EVENTS = 100_000  # in a reply
MOST_EXPLAINED = 100  # sequences
MOST_RECENT_EVENTS = 32  # that a stream remembers
MOST_REQUEST_EVENTS = 1_000_000  # which the chunks of one request share equally
MOST_OPENINGS = 10_000
MOST_LISTED_STREAMS = 1000  # in a page
MOST_REFUSALS = 100  # that a move of all streams spells out
MOST_HEADER_BYTES = 2**16
MOST_PIPELINED = 128  # requests on one connection, sent ahead of their replies
MOST_WAITING_TURNS = 64  # requests behind one another on one stream
LEAST_PROGRESS = 2**16  # bytes in each --client-timeout, while a client is being waited on


def require_at_most(limit: int, count: int, things: str) -> None:
    if count > limit:
        raise TooLarge(f"expected at most {limit:,} {things}, got {count:,}; send less at once")


def body_too_large(limit: int, body: str = "the body") -> TooLarge:
    return TooLarge(
        f"{body} is larger than the limit of {limit:,} bytes; "
        "send less at once, or raise --max-body-bytes"
    )
