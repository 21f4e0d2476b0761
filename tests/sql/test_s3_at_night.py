"""PostgreSQL with S3, as a team runs it: several machines at work, and a bucket that goes away."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import servers
from checkpoints import exported, files_in, noise, side_files, write_model
from graphs import commit, refused
from loaders import save_function
from nights import trained

import gstore

pytestmark = pytest.mark.skipif(not os.environ.get("GSTORE_TEST_POSTGRES"), reason="no PostgreSQL server")


def test_two_machines_run_the_nightly_job_at_once(s3, s3_server, new_target, tmp_path, tf):
    target = new_target("postgres")
    kernels = {day: trained(0, seed, 64 * 64).reshape(64, 64) for seed, day in enumerate(["monday", "tuesday"])}
    for day, kernel in kernels.items():
        save_function(tmp_path / day, lambda module, x: {"y": x @ module.kernel}, ("x", [None, 64]), kernel=kernel)
    s3_server.filesystem().put(str(tmp_path / "tuesday"), f"{s3}/incoming/tuesday", recursive=True)

    def job(name):
        for line in (
            f"init --weights {s3}/weights",
            f"load {tmp_path}/monday --as {name}",
            f"tag {name} prod",
            f"fork {name} {name}-serving",
            f"freeze {name}-serving",
            f"quantize {name}-serving float16",
            f"load {s3}/incoming/tuesday --as {name} --update --meta accuracy=0.93",
            f"check {name} --against {name}@prod",
            f"rebase {name}-serving {name}",
            f"compare {name} {name}-serving --atol 0.01",
            f"export {name}-serving {tmp_path}/models/net --next-version",
            f"tag {name} prod --force",
            f"expire {name} --keep-last 1 --yes",
            "gc --grace 0h",
        ):
            command = [sys.executable, "-m", "gstore", "--store", target, *line.split()]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(job, ["first", "second"]))

    with gstore.open(target) as store:
        assert len(store.verify()) == 4
        assert store.sql("SELECT count(*) > 0, sum(length(data)) FROM tensor_chunks") == [(True, 0)]
    x = np.random.default_rng(0).random((2, 64), np.float32)
    for version in ("1", "2"):
        served = tf.saved_model.load(str(tmp_path / "models/net" / version)).signatures["serving_default"]
        np.testing.assert_allclose(served(x=x)["y"], x @ kernels["tuesday"], atol=0.001)


@pytest.mark.slow
@pytest.mark.parametrize("killed_during", ["load", "export", "gc"])
def test_nothing_is_lost_when_the_server_is_killed(
    killed_during, use_s3, new_target, before_statement, tmp_path, monkeypatch
):
    if not servers.find_program("weed"):
        pytest.skip("SeaweedFS is not installed")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)  # or it waits long for a server that stays dead
    models = {
        name: write_model(tmp_path / name, **{f"t{n}": noise([seed, n], 150_000) for n in range(40)})
        for seed, name in enumerate(["kept", "dropped", "new"])
    }
    with servers.S3() as server, gstore.open(new_target("postgres"), weights=use_s3(server.start())) as store:
        graph = store.load("kept", models["kept"])
        store.load("dropped", models["dropped"])
        store.drop("dropped")
        reads = itertools.count()
        work, is_moment = {
            "load": (lambda: store.load("new", models["new"]), lambda _, sql: sql == "tensor_chunks"),
            "export": (
                lambda: graph.view().export(tmp_path / "half"),
                lambda _, sql: "LEFT OUTER JOIN tensor_chunks" in sql and next(reads) == 20,
            ),
            "gc": (lambda: store.gc(grace=timedelta()), lambda _, sql: sql == "unused_objects"),
        }[killed_during]
        with before_statement(is_moment, lambda session: server.kill()), refused("weights_unavailable"):
            work()
        assert list(store) == ["kept"] and not (tmp_path / "half").exists()
        commit(graph, ("set_device", next(iter(graph.view())), "/device:CPU:0"))

        server.start()
        assert list(store.verify()) == ["kept"]
        assert store.gc(grace=timedelta()) > 0
        assert len(server.filesystem().find(store.weights)) == 40 + 1
        store.load("new", models["new"])
        for name in ("kept", "new"):
            files = exported(store[name], tmp_path / f"{name}-again", 1)
            assert side_files(files) == side_files(files_in(models[name]))
