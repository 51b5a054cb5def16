"""A pytest plugin that writes down each test that passes, and leaves those out the next time."""

from collections.abc import Generator
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--ledger", type=Path, help="the file that lists the tests that passed")
    parser.addoption("--shard", type=int, default=0, help="which of the processes this is, from 0")
    parser.addoption("--shards", type=int, default=1, help="how many processes share the tests")


@pytest.hookimpl(trylast=True)  # After `-k` has chosen.
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    passed = config.option.ledger.read_text().splitlines()
    own = items[config.option.shard :: config.option.shards]
    items[:] = [item for item in own if item.nodeid not in passed]
    config.stash[_HAD_TESTS] = bool(own) or config.option.shard > 0


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and report.passed:
        with item.config.option.ledger.open("a") as ledger:
            ledger.write(f"{item.nodeid}\n")
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    # Having no test left is a success. A selection that matches no test stays an error.
    nothing_ran = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
    if nothing_ran and session.config.stash.get(_HAD_TESTS, False):
        session.exitstatus = pytest.ExitCode.OK


_HAD_TESTS = pytest.StashKey[bool]()
