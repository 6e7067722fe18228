"""The bodies of requests and replies: their schemas, formats and codings."""
