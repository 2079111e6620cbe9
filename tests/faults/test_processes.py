import importlib.util

import pytest

from fault_helpers import run_script


def test_training_in_children_of_a_process_that_has_trained():
    pytest.importorskip("joblib")
    run_script("""
        import multiprocessing, os
        import joblib
        from fault_helpers import losses, seeded_model, train

        expected = [train(0), train(1)]

        def in_child(work):
            if (child := os.fork()) == 0:
                os._exit(0 if work() else 1)
            return os.waitpid(child, 0)[1] == 0

        def child_and_grandchild():
            return train(0) == expected[0] and in_child(lambda: train(1) == expected[1])

        assert in_child(child_and_grandchild)

        inherited, twin = seeded_model(2), seeded_model(2)
        losses(inherited), losses(twin)
        continued = losses(twin)
        assert in_child(lambda: losses(inherited) == continued)

        for method in ("fork", "spawn"):
            with multiprocessing.get_context(method).Pool(2) as pool:
                assert pool.map(train, [0, 1]) == expected
        assert joblib.Parallel(2)(joblib.delayed(train)(seed) for seed in [0, 1]) == expected
    """)


NEIGHBOURS = {
    "torch": "import torch; assert torch.ones(1000, 1000).relu().sum() == 10**6",
    "sklearn": "from sklearn.cluster import KMeans; KMeans(2).fit([[i] for i in range(2000)])",
}


@pytest.mark.parametrize("first", [True, False], ids=["imported first", "imported second"])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_training_beside_a_library_with_its_own_openmp(name, first):
    if not importlib.util.find_spec(name):
        pytest.skip(f"needs {name}")
    run_script(f"""
        {NEIGHBOURS[name] if first else ""}
        from fault_helpers import train
        expected = train(0)
        {NEIGHBOURS[name]}
        assert train(0) == expected
    """)
