"""Parsing a PostgreSQL URL as libpq reads it. No message quotes a URL, since it may hold a password."""

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gstore.sql.engines.location import bad_url

_CONNECT_TIMEOUT_SECONDS = 10
_SECRET_KEY = re.compile(r"password|secret|scram_\w+_key")
_PORTS = re.compile(r"[0-9,]*")


@dataclass(frozen=True)
class Server:
    """The arguments that connect to a server, and a label for it in messages."""

    label: str  # safe to show
    arguments: dict[str, Any] = field(repr=False)  # for psycopg.connect

    def without_secrets(self, text: str) -> str:
        """Return a text with this server's passwords and keys replaced by ***."""
        for key, value in self.arguments.items():
            if value and _SECRET_KEY.search(key):
                text = text.replace(value, "***")
        return text


def parse_url(url: str) -> Server:
    """Return the server that a URL names, with gstore's defaults. Raise if libpq would refuse or misread the URL."""
    try:
        if "\0" in url:
            raise ValueError("it holds a NUL character")
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except UnicodeError:
        raise bad_url("the store's URL is not valid Unicode") from None
    except (psycopg.ProgrammingError, ValueError) as error:
        reason, *_ = str(error).partition('"')  # libpq quotes the text at fault
        raise bad_url(f"the store's URL does not parse: {reason.strip().rstrip(':')}") from None
    if _has_split_password(url, given):
        raise bad_url("the store's URL does not parse", "a port is a number, and in a password @ is %40 and / is %2F")

    defaults: dict[str, Any] = {"fallback_application_name": "gstore"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = _CONNECT_TIMEOUT_SECONDS
    return Server(_label(given), defaults | given | {"client_encoding": "UTF8"})


def url_without_secrets(server: Server) -> str:
    """Return a URL that leads to the same server, but holds no password."""
    public = {key: value for key, value in server.arguments.items() if not _SECRET_KEY.search(key)}
    return f"postgresql://?{urlencode(public, quote_via=quote)}"


def _has_split_password(url: str, given: dict[str, str]) -> bool:
    """Return whether libpq took part of a password for a host, port or name, which messages and DNS would see."""
    hosts = given.get("host", "").split(",")
    address, _, _ = url.removeprefix("postgresql://").partition("?")
    authority, _, path = address.partition("/")
    is_in_host = any("@" in host[1:] and not host.startswith("/") for host in hosts)
    is_in_port = not _PORTS.fullmatch(given.get("port", ""))
    is_in_path = "@" in path and ":" in authority
    is_in_user = "password=" in given.get("user", "")
    return is_in_host or is_in_port or is_in_path or is_in_user


def _label(given: dict[str, str]) -> str:
    """Return a URL to show in messages, with only the user, host, port and database."""
    user = f"{given['user']}@" if "user" in given else ""
    port = f":{given['port']}" if given.get("port", "").strip(",") else ""
    return f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
