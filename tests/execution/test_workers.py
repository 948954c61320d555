import errno
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import pymc_lupi as lupi
from pymc_lupi.execution import local
from pymc_lupi.execution.workers import Workers, connect
from tests.cases.evidence_cases import eight_schools, normal_mean


def fit_of(**options):
    return lupi.evidence(eight_schools()[0], **{"random_seed": 3, "cores": 1} | options)


@pytest.fixture(scope="module")
def serial():
    return fit_of().to_dict()


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as running:
        yield running


@pytest.fixture
def eager_helpers(monkeypatch):
    monkeypatch.setattr(local, "COLD_DELAY", 0.0)
    monkeypatch.setattr(local, "SHORT_TASK", 0.0)
    yield
    local.stop_helpers(idle_too=True)


def wait_for(path):
    deadline = time.monotonic() + 240
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def meet(parent, flag, act, item):
    """The parent waits until a helper has had a task, so that both surely take part."""
    if os.getpid() == parent:
        wait_for(flag)
        return item, None
    flag.touch()
    return item, act()


def test_a_helper_process_computes_the_same_numbers(serial, eager_helpers, tmp_path):
    task = partial(meet, os.getpid(), tmp_path / "flag", lambda: fit_of().to_dict())
    with Workers(cores=2) as workers:
        assert workers.map(task, range(2)) == [(0, None), (1, serial)]
    assert fit_of(cores=2).to_dict() == serial


def test_a_lost_helpers_task_is_run_again(eager_helpers, tmp_path):
    task = partial(meet, os.getpid(), tmp_path / "flag", partial(os._exit, 1))
    with Workers(cores=2) as workers:
        assert workers.map(task, range(3)) == [(0, None), (1, None), (2, None)]


def test_an_interrupt_ends_the_helpers(eager_helpers, tmp_path):
    import psutil

    parent, flag = os.getpid(), tmp_path / "flag"

    def task(_):
        if os.getpid() != parent:
            (tmp_path / "pid").write_text(str(os.getpid()))
            flag.touch()
            time.sleep(600)
        wait_for(flag)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Workers(cores=2) as workers:
        workers.map(task, range(2))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_threads_give_the_same_numbers(serial):
    with ThreadPoolExecutor(2) as executor:
        assert fit_of(executor=executor).to_dict() == serial


@pytest.mark.slow
def test_dask_gives_the_same_numbers_and_retries_a_lost_task(serial, cluster, tmp_path):
    flag = tmp_path / "flag"

    def die_once(item):
        if not flag.exists():
            flag.touch()
            os._exit(1)
        return item, os.getpid()

    with connect(cluster.scheduler_address) as client:
        assert fit_of(executor=client).to_dict() == serial
        with Workers(executor=client) as workers:
            ((item, pid),) = workers.map(die_once, [7])
    assert item == 7
    assert pid != os.getpid()


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_a_task_that_dask_gives_up_is_run_here(how, cluster, tmp_path):
    from distributed import Future as DaskFuture

    parent, started, freed = os.getpid(), tmp_path / "started", tmp_path / "freed"

    def task(item):
        if os.getpid() != parent:
            started.touch()
            while not freed.exists():
                time.sleep(0.05)
        return item, os.getpid()

    def give_up(client):
        wait_for(started)
        if how == "cancel":
            client.cancel([DaskFuture(key, client) for key in list(client.futures)])
        else:
            client.close()

    with connect(cluster.scheduler_address) as client, ThreadPoolExecutor(1) as user:
        user.submit(give_up, client)
        try:
            with pytest.warns(RuntimeWarning, match="in this process"), Workers(1, client) as run:
                assert run.map(task, [7]) == [(7, parent)]
        finally:
            freed.touch()


def test_an_executor_that_cancels_or_is_shut_down_loses_no_task():
    class Closing(ThreadPoolExecutor):
        def submit(self, *task):
            super().submit(int)
            self.shutdown()
            job = Future()
            job.cancel()
            return job

    with pytest.warns(RuntimeWarning, match="in this process"), Workers(1, Closing()) as workers:
        assert workers.map(abs, [-1, -2]) == [1, 2]


def test_a_checkpoint_that_fills_its_disk_does_not_end_the_run(
    serial, tmp_path, monkeypatch, caplog
):
    write = Path.write_bytes

    def until_full(path, content):
        if list(tmp_path.glob("*.pickle")):
            write(path, content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    assert fit_of(checkpoint=tmp_path).to_dict() == serial
    [warning] = caplog.messages
    assert "No space left" in warning
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".pickle"]


def test_a_stopped_run_goes_on_to_the_same_result(serial, tmp_path):
    fit_of(checkpoint=tmp_path)
    tasks = sorted(tmp_path.glob("task-*"))
    tasks[1].write_bytes(tasks[1].read_bytes()[:100])
    tasks[-1].unlink()
    untouched = tasks[0].stat().st_mtime_ns
    assert fit_of(checkpoint=tmp_path).to_dict() == serial
    assert tasks[0].stat().st_mtime_ns == untouched
    assert tasks[-1].exists()


def test_a_checkpoint_remembers_its_seed_and_refuses_another_run(tmp_path):
    first = fit_of(checkpoint=tmp_path, random_seed=None)
    assert fit_of(checkpoint=tmp_path, random_seed=None).log_z == first.log_z
    with pytest.raises(lupi.LupiError, match="other data, models, settings or seed"):
        fit_of(checkpoint=tmp_path, random_seed=None, tolerance=0.05)
    with pytest.raises(lupi.LupiError, match="other data, models, settings or seed"):
        lupi.evidence(normal_mean()[0], checkpoint=tmp_path)
