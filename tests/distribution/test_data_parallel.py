"""Real MPI jobs on this machine."""

import functools
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnnkit import distribution

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
ENVIRONMENT["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
)

pytestmark = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and mpiexec"
)


def launch(job, ranks, folder):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, Path(__file__).with_name("jobs.py"), job]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.terminate()  # Unlike a kill, this lets mpiexec end its ranks.
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """For a count of ranks: each rank's numbers, each rank's facts, the output and the folder."""

    @functools.cache
    def results(ranks):
        folder = tmp_path_factory.mktemp("job")
        job = launch("results", ranks, folder)
        assert job.returncode == 0, job.stderr
        files = (folder / f"results-{rank}.pickle" for rank in range(ranks))
        numbers, facts = zip(*(pickle.loads(file.read_bytes()) for file in files), strict=True)
        return numbers, facts, job.stdout, folder

    return results


several_ranks = pytest.mark.parametrize("ranks", [2, 3])


@several_ranks
def test_results_equal_those_of_one_process(run, ranks):
    alone, first = run(1)[0][0], run(ranks)[0][0]
    for case, expected in alone.items():
        for ours, theirs in zip(first[case], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=case)


@several_ranks
def test_ranks_hold_the_same_bits(run, ranks):
    first, *others = run(ranks)[0]
    for other in others:
        np.testing.assert_equal(other, first)


def test_a_gan_on_two_ranks_equals_one_process(tmp_path):
    found = []
    for ranks in (1, 2):
        job = launch("own_step", ranks, tmp_path)
        assert job.returncode == 0, job.stderr
        files = (tmp_path / f"own_step-{rank}.pickle" for rank in range(ranks))
        found += [pickle.loads(file.read_bytes()) for file in files]
    alone, first, second = found
    np.testing.assert_equal(second, first)
    np.testing.assert_equal(first["resumed"], first["unbroken"])
    for case, expected in alone.items():
        for ours, theirs in zip(first[case], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=case)


@several_ranks
def test_ranks_draw_the_same_numbers_without_a_seed(run, ranks):
    assert len({facts["unseeded"] for facts in run(ranks)[1]}) == 1


@several_ranks
def test_ranks_add_noise_of_their_own_to_their_rows(run, ranks):
    facts = run(ranks)[1]
    noise = facts[0]["noise"]
    assert len(np.unique(noise[:, :4])) == noise[:, :4].size
    np.testing.assert_array_equal(noise[:, 0], noise[:, 4])
    assert len({each["after_noise"] for each in facts}) == 1


@several_ranks
def test_a_seed_restarts_the_noise_of_each_rank(run, ranks):
    first, other, again = run(ranks)[1][0]["reseeded_noise"]
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 2 * first.size


@several_ranks
def test_all_ranks_stop_together(run, ranks):
    assert [facts["steps_until_stop"] for facts in run(ranks)[1]] == [3] * ranks


@several_ranks
@pytest.mark.parametrize("count", ["rows_read", "pictures_read"])
def test_each_rank_reads_only_its_share(run, ranks, count):
    counts = [facts[count] for facts in run(ranks)[1]]
    assert sum(counts) == run(1)[1][0][count]
    assert min(counts) > sum(counts) / ranks / 2


@several_ranks
def test_only_the_first_rank_prints_and_writes(run, ranks):
    _, facts, output, folder = run(ranks)
    assert len(output.splitlines()) == len(run(1)[2].splitlines())
    assert output.count("Epoch 2/2") == 1
    assert len((folder / "out/log.csv").read_text().splitlines()) == 3
    assert facts[-1]["files"] == ["1.keras", "2.keras", "alone.keras", "log.csv", "together.keras"]


@several_ranks
def test_ranks_share_the_cores(run, ranks):
    cores = run(1)[1][0]["threads"]
    assert [facts["threads"] for facts in run(ranks)[1]] == [max(1, cores // ranks)] * ranks


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("error_in_callback", "the disk of rank 1 is full"),
        ("caught_error_in_a_step", "7"),
        ("exit_of_one_rank", "rank 1 has reached the end of its script"),
        ("data_split_by_hand", "on the same data"),
    ],
)
def test_a_failure_ends_the_job_with_its_message(job, message, tmp_path):
    result = launch(job, 2, tmp_path)
    assert result.returncode != 0
    assert "failed, which ends the job" in result.stderr
    assert any(message in line for line in result.stderr.splitlines() if "Error: " in line)


def test_only_a_distribution_can_be_set():
    with pytest.raises(TypeError, match="DataParallel"):
        distribution.set_distribution("data")
    distribution.set_distribution(None)
    assert distribution.distribution() is None
