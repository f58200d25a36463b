"""Keeping the credentials in a URI out of messages and job specifications."""

import os
import re

_URI_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)@")  # SQLAlchemy accepts `/` and `@` in a password
_QUERY = re.compile(r"\?[\w.%-]+=\S*")
_PUBLIC_QUERY_KEYS = {"user", "host", "port", "sslmode", "charset", "driver", "connect_timeout", "application_name"}


def redact_credentials(text: str) -> str:
    """Remove the user information and the query of every URI in `text`."""
    for uri in filter(None, (os.environ.get(name, "").strip() for name in _URI_VARIABLES)):
        if "@" in uri or "?" in uri:  # a password may contain spaces, at which the patterns would stop
            text = text.replace(uri, re.sub(r"\s", "%20", uri))
    return _QUERY.sub("", _USER_INFO.sub("", text))


def has_credentials(uri: str) -> bool:
    """Return whether `uri` may contain a secret. Any query parameter that is not known to be public counts as one."""
    user_info = match[0] if (match := _USER_INFO.search(re.sub(r"\s", "%20", uri))) else ""
    query_keys = {pair.partition("=")[0] for pair in uri.partition("?")[2].split("&") if pair}
    is_token = bool(user_info) and uri.startswith("http")
    return ":" in user_info or is_token or not query_keys <= _PUBLIC_QUERY_KEYS
