"""Throwaway servers in temporary folders, for the tests and stress.py: PostgreSQL, PgBouncer and S3."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

PATIENCE_SECONDS = 60
# PostgreSQL and PgBouncer both refuse to run as root.
_ACCOUNT: dict[str, Any] = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}


def find_program(name: str) -> str | None:
    """Debian keeps these off the PATH. $POSTGRES_PROGRAMS names the folder of another version."""
    folders = [os.environ.get("POSTGRES_PROGRAMS"), *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    folders += [os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(str(folder) for folder in folders if folder))


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the server did not get there"
        time.sleep(0.02)


def url_of(*servers: "Service", database: str = "postgres", user: str = "gstore") -> str:
    return f"postgresql://{user}@/{database}?host={','.join(str(server.folder) for server in servers)}"


class Service:
    """A process that answers on the socket in its folder."""

    stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gstore-", dir="/tmp"))  # short, since it holds a socket
        self.url = url_of(self)
        self._process: subprocess.Popen[bytes] | None = None
        if _ACCOUNT:
            shutil.chown(self.folder, **_ACCOUNT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def stop(self) -> None:
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait()
            self._process = None

    def _run(self, program: str, *arguments: object) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            command = [str(word) for word in (find_program(program), *arguments)]
            return subprocess.Popen(command, cwd="/", stdout=log, stderr=log, **_ACCOUNT)

    def _serve(self, program: str, *arguments: object) -> None:
        self._process = self._run(program, *arguments)
        wait_until(self._answers)

    def _answers(self) -> bool:
        import psycopg

        assert self._process and self._process.poll() is None, (self.folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return bool(self.sql("SELECT 1"))
        return False


class Postgres(Service):
    stop_signal = signal.SIGQUIT

    def create(self) -> Self:
        """Start as a new primary."""
        self._prepare("initdb", "-A", "trust", "-U", "gstore", "-E", "UTF8", "--locale=C")
        return self.start()

    def follow(self, primary: "Postgres") -> Self:
        """Start as a new hot standby."""
        self._prepare("pg_basebackup", "-h", primary.folder, "-U", "gstore", "--write-recovery-conf", "-c", "fast")
        self.start()
        wait_until(lambda: ("streaming",) in primary.sql("SELECT state FROM pg_stat_replication"))
        return self

    def start(self) -> Self:
        self._serve("postgres", "-D", self.folder / "data", "-k", self.folder, "-c", "listen_addresses=", "-F")
        return self

    def set(self, setting: str, value: str) -> None:
        self.sql(f"ALTER SYSTEM SET {setting} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.sql(f"SHOW {setting}") == [(value,)])

    def pause(self) -> None:
        """Go on receiving the primary's commits, and stop replaying them."""
        self.sql("SELECT pg_wal_replay_pause()")
        wait_until(lambda: self.sql("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])

    def promote(self) -> None:
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def kill(self) -> None:
        """End the server and all its processes at once, as if its machine had died."""
        assert self._process
        server = self._process.pid
        os.kill(server, signal.SIGSTOP)  # so that it starts no more
        children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
        for process in [*map(int, children), server]:
            os.kill(process, signal.SIGKILL)
        self._process.wait()
        self._process = None

    def _prepare(self, program: str, *arguments: object) -> None:
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        failed = self._run(program, "-D", self.folder / "data", "--no-sync", *arguments).wait()
        assert not failed, (self.folder / "log").read_text()


class PgBouncer(Service):
    def front(self, server: Postgres) -> Self:
        """Pool by transaction, and reset the session after each, so that whatever relies on a session fails."""
        (self.folder / "users").write_text('"gstore" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"""[databases]
* = host={server.folder}
[pgbouncer]
unix_socket_dir = {self.folder}
listen_port = 5432
auth_type = trust
auth_file = {self.folder}/users
pool_mode = transaction
default_pool_size = 8
server_round_robin = 1
server_reset_query_always = 1
"""
        )
        self._serve("pgbouncer", self.folder / "pgbouncer.ini")
        return self


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3:
    """SeaweedFS, as an S3 server on the loopback address with one empty bucket. `environment` leads clients to it."""

    bucket = "models"
    _KEY, _SECRET = "gstore", "the-secret-of-the-tests"

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gstore-", dir="/tmp"))  # short, since it holds sockets
        flags = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['-s3.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self._KEY,
            "AWS_SECRET_ACCESS_KEY": self._SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "3",  # a server that has just started may fail a request
        }
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)
        for port in self._ports.values():
            for stale in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                stale.unlink()

    def filesystem(self) -> Any:
        """Return a client of its own, which remembers no listing."""
        import s3fs

        options = {"skip_instance_cache": True, "use_listings_cache": False, "endpoint_url": self.endpoint}
        filesystem = s3fs.S3FileSystem(key=self._KEY, secret=self._SECRET, **options)
        filesystem.retries = 1
        return filesystem

    def start(self) -> Self:
        """Start, or start again with the objects that it had, which takes it 15 s."""
        keys = {"accessKey": self._KEY, "secretKey": self._SECRET}
        identity = {"name": "gstore", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        command = [find_program("weed"), "server", "-s3", "-ip=127.0.0.1", f"-dir={self.folder}"]
        command += [f"{flag}={port}" for flag, port in self._ports.items()]
        command += ["-s3.config=keys.json", "-s3.port.iceberg=0", "-s3.localSocket=s3", "-filer.localSocket=filer"]
        command += ["-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32"]
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_until(self._listens)
        wait_until(self._stores)
        return self

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _listens(self) -> bool:
        assert self._process and self._process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports["-s3.port"])) == 0

    def _stores(self) -> bool:
        filesystem = self.filesystem()
        with suppress(OSError):
            filesystem.makedirs(self.bucket, exist_ok=True)
            filesystem.pipe_file(f"{self.bucket}/probe", bytes(2**16))
            filesystem.rm_file(f"{self.bucket}/probe")
            return True
        return False
