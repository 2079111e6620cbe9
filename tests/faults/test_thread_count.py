"""How many threads run, and where, beside other libraries and their settings."""

import importlib.util
import os
import sys

import pytest

from cnnkit import config
from fault_helpers import X, Y, in_child, new_model, run_script

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs affinities"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


@pytest.fixture(autouse=True)
def cores(monkeypatch):
    """The default count with none of OpenMP's variables set."""
    for name in [name for name in os.environ if "OMP_" in name]:
        monkeypatch.delenv(name)
    config.set_num_threads(0)
    yield config.num_threads()
    monkeypatch.undo()
    config.set_num_threads(0)


def needs(library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")


def count_with(**variables):
    def count():
        os.environ.update(variables)
        return config.num_threads()

    return in_child(count)


def test_the_variables_of_openmp(cores):
    assert count_with(OMP_NUM_THREADS="5") == count_with(OMP_NUM_THREADS=" 5,2") == 5
    assert count_with(OMP_NUM_THREADS="5", OMP_THREAD_LIMIT="3") == 3
    assert count_with(OMP_THREAD_LIMIT="1") == 1
    for unusable in ("", "0", "-2", "many", "9" * 30):
        assert count_with(OMP_NUM_THREADS=unusable, OMP_THREAD_LIMIT=unusable) == cores

    assert count_with(OMP_PROC_BIND="spread", OMP_PLACES="threads") == cores
    one_place = f"{{{max(os.sched_getaffinity(0))}}}"
    assert count_with(OMP_PLACES=one_place) == count_with(OMP_PLACES="cores(1)") == 1
    assert count_with(OMP_PLACES=one_place, OMP_PROC_BIND="FALSE") == cores


def test_a_child_counts_the_cores_that_it_is_given():
    def on_one_core():
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        return count_with(OMP_PROC_BIND="true"), config.num_threads()

    assert in_child(on_one_core) == (1, 1)


@pytest.mark.parametrize(
    ("variable", "value", "libraries"),
    [
        ("OMP_PROC_BIND", "true", ["cnnkit"]),
        ("OMP_PROC_BIND", "close", ["torch"]),
        ("OMP_PLACES", "cores", ["sklearn", "torch"]),
    ],
)
def test_threads_keep_all_cores_after_a_library_pins_the_main_one(
    variable, value, libraries, cores, monkeypatch
):
    for library in libraries:
        needs(library)
    monkeypatch.setenv(variable, value)
    run_script(f"""
        import os
        granted = os.sched_getaffinity(0)
        import {", ".join(libraries)}
        pinned = os.sched_getaffinity(0)
        from fault_helpers import assert_free_to_use, cnnkit, train

        assert cnnkit.config.num_threads() == {cores}
        before = set(os.listdir("/proc/self/task"))
        train(0)
        (worker,) = set(os.listdir("/proc/self/task")) - before
        assert_free_to_use(granted, worker)
        assert os.sched_getaffinity(0) == pinned
    """)


def test_idle_threads_sleep_and_end_with_their_caller():
    run_script("""
        import os, pathlib, threading, time
        from fault_helpers import train

        def states():
            new = set(os.listdir("/proc/self/task")) - before
            return [pathlib.Path(f"/proc/self/task/{n}/stat").read_text().split()[2] for n in new]

        before = set(os.listdir("/proc/self/task"))
        caller = threading.Thread(target=train, args=[0])
        caller.start()
        caller.join()
        while set(os.listdir("/proc/self/task")) - before:
            time.sleep(0.01)
        train(0)
        while states() != ["S"]:
            time.sleep(0.01)
    """)


@pytest.mark.parametrize("imports", ["cnnkit, threadpoolctl", "threadpoolctl, cnnkit"])
def test_a_limit_holds_from_before_the_first_use(imports, cores):
    needs("threadpoolctl")
    run_script(f"""
        import {imports}
        assert type(threadpoolctl.__loader__) is type(cnnkit.__loader__)
        with threadpoolctl.threadpool_limits(1, user_api="openmp"):
            assert cnnkit.config.num_threads() == 1
        assert cnnkit.config.num_threads() == {cores}
    """)


def test_a_limit_holds_for_a_model_that_has_run():
    threadpoolctl = pytest.importorskip("threadpoolctl")

    def threads_started_by_fit():
        before = len(os.listdir("/proc/self/task"))
        model.fit(X, Y, verbose=0)
        return len(os.listdir("/proc/self/task")) - before

    config.set_num_threads(3)
    model = new_model()
    model.fit(X, Y, verbose=0)
    with threadpoolctl.threadpool_limits(2):
        with threadpoolctl.threadpool_limits(1):
            assert in_child(threads_started_by_fit) == 0
        assert in_child(threads_started_by_fit) == 1
    assert in_child(threads_started_by_fit) == 2


def test_a_limit_starts_no_more_threads_than_cores_or_than_were_chosen(cores, monkeypatch):
    threadpoolctl = pytest.importorskip("threadpoolctl")

    def count_under(*limit):
        with threadpoolctl.threadpool_limits(*limit):
            return config.num_threads()

    assert count_under(cores + 2) == count_under(1, "blas") == cores
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    config.set_num_threads(0)
    assert (count_under(cores + 2), config.num_threads()) == (cores, 1)
    config.set_num_threads(1)
    assert count_under(2) == 1


def test_the_counts_of_pytorch_and_cnnkit_are_apart(cores):
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    config.set_num_threads(before + 1)
    assert torch.get_num_threads() == before
    config.set_num_threads(0)
    torch.set_num_threads(1)
    assert config.num_threads() == cores
    torch.set_num_threads(before)


def test_the_workers_of_joblib_get_their_share():
    needs("joblib")
    run_script("""
        import joblib

        def count():
            import cnnkit
            return cnnkit.config.num_threads()

        with joblib.parallel_config("loky", inner_max_num_threads=1):
            assert joblib.Parallel(2)(joblib.delayed(count)() for _ in range(2)) == [1, 1]
    """)
