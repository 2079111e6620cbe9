import inspect
import re
from pathlib import Path

import cnnkit
from cnnkit.__main__ import main
from fault_helpers import run_script

ROOT = Path(__file__).parents[2]


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("cnnkit")


def public_things(module):
    """What a user can reach from a module: its names, their members, and its modules' too."""
    yield module.__name__, module
    names = getattr(module, "__all__", None)
    for name in names or [name for name in vars(module) if not name.startswith("_")]:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(thing) and thing.__name__ == path:
            yield from public_things(thing)
        elif is_ours(thing) and (inspect.isclass(thing) or inspect.isroutine(thing)):
            yield path, thing
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                if not member.startswith("_") and is_ours(getattr(value, "fget", value)):
                    yield f"{path}.{member}", value


def has_docstring(thing):
    # A method may lean on the one that it overrides. A class must speak for itself.
    return bool(thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing))


def test_public_names_have_docstrings():
    things = dict(public_things(cnnkit))
    assert "cnnkit.layers.Conv2D.get_weights" in things
    assert [path for path, thing in things.items() if not has_docstring(thing)] == []


def test_the_version_is_the_same_everywhere():
    patterns = {
        "pyproject.toml": r'^version = "(.*)"',
        "CMakeLists.txt": r"cnnkit VERSION (\S+)",
        "CHANGELOG.md": r"^## (\S+)",
    }
    for name, pattern in patterns.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        assert re.search(pattern, text, re.MULTILINE)[1] == cnnkit.__version__, name


def test_the_report_for_bugs(capsys):
    main()
    facts = dict(re.findall(r"(.+?): +(.+)", capsys.readouterr().out))
    assert facts["cnnkit"] == cnnkit.__version__
    assert facts["Instruction set"].startswith(cnnkit.config.instruction_set())
    assert facts["Threads"] == str(cnnkit.config.num_threads())
    assert "cpu" in facts["Devices"]


def test_importing_any_part_loads_no_library_but_numpy():
    output = run_script("""
        import sys
        import numpy
        before = set(sys.modules)
        import cnnkit
        for name in set(cnnkit.__all__) - {"wrappers"}:
            getattr(cnnkit, name)
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        from importlib.metadata import packages_distributions
        print(*added & set(packages_distributions()) - {"cnnkit", "numpy"})
    """)
    assert output.split() == []


def test_a_first_fit_leaves_the_slowest_modules_unloaded():
    output = run_script("""
        import sys
        import numpy as np
        before = set(sys.modules)
        from cnnkit import Sequential, layers
        model = Sequential([layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(np.ones((4, 2)), np.ones(4), verbose=0)
        slow = {"numpy.random", "concurrent.futures", "multiprocessing", "zipfile", "logging"}
        print(*slow & set(sys.modules) - before)
    """)
    assert output.split() == []
