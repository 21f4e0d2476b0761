"""A PostgreSQL URL means what libpq says. Nothing here connects to anything."""

import pytest
from graphs import refused

import gstore

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def asked(monkeypatch):
    """The arguments of each attempt to connect. Every attempt fails, with a message that quotes them."""
    attempts = []

    def connect(**arguments):
        attempts.append(arguments)
        raise psycopg.OperationalError(f"no server for {arguments}")

    monkeypatch.setattr(psycopg, "connect", connect)
    return attempts


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("one:5433,two:5434/models", {"host": "one,two", "port": "5433,5434", "dbname": "models"}),
        ("%2Frun%2Fsockets/models", {"host": "/run/sockets"}),
        ("[::1]:5433/models", {"host": "::1", "port": "5433"}),
        (
            "db:5433/models?user=ada@corp&password=s3cret+@1",
            {"host": "db", "user": "ada@corp", "password": "s3cret+@1"},
        ),
        ("ada:s3cret%40%2F@db/models?connect_timeout=3", {"password": "s3cret@/", "connect_timeout": "3"}),
        ("db/models?sslpassword=s3cret", {"sslpassword": "s3cret"}),
        ("/models?host=one,two&port=5433,5434", {"host": "one,two", "port": "5433,5434"}),
        ("db/models?options=-c%20search_path%3Dmine", {"options": "-c search_path=mine"}),
    ],
)
def test_every_part_reaches_the_driver_and_no_secret_reaches_a_message(asked, scheme, rest, expected):
    with refused("connection") as caught:
        gstore.open(f"{scheme}://{rest}")
    [arguments] = asked
    assert expected.items() <= arguments.items()
    assert "s3cret" not in str(caught.value)
    assert caught.value.__cause__ is None


@pytest.mark.parametrize(
    "rest",
    [
        "ada:a@s3cret@db/models",
        "ada:s3cret/x@db/models",
        "ada:12/s3cret@db/models",
        "ada:s3cret%zz@db/models",
        "db?password=s3cret@1",
        "db/models?pasword=s3cret",
        "[::1/models?password=s3cret",
        "db/models\0?password=s3cret",
        "db/\udc80?password=s3cret",
    ],
    ids=ascii,
)
def test_a_url_that_would_be_misread_is_refused_before_any_connection(asked, rest):
    with refused("bad_url") as caught:
        gstore.open(f"postgresql://{rest}")
    assert not asked
    assert "s3cret" not in str(caught.value)
