"""A pytest plugin with the two options that `scripts/test` chooses between: `--quick` and `--no-skips`.

Without either, pytest runs every test for which it finds the tools.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

JUDGES = ("tensorflow", "keras", "cv2")  # a quick run hides these modules, so it is the same wherever it runs
ON_BOTH_ENGINES = Path(__file__).parent.parent / "api"  # a quick run takes only these tests to PostgreSQL too
NEEDS_A_TOOL = "that need a judge or a server"
SLOW_FIXTURES = {"tf", "browser", "use_s3", "s3_server"}
SAMPLE_STEP = 4


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out the tests that are slow or need a judge.")
    parser.addoption("--no-skips", action="store_true", help="Fail every test that would be skipped.")


def pytest_configure(config):
    if config.getoption("--quick"):
        sys.modules.update(dict.fromkeys(JUDGES))
        config.pluginmanager.register(QuickRun())
    if config.getoption("--no-skips"):
        config.pluginmanager.register(NoSkips())


def reason_to_leave_out(test):
    """Return why a quick run leaves a test out, or None if it runs."""
    parameters = test.callspec.params.values() if hasattr(test, "callspec") else ()
    words = {value for value in parameters if isinstance(value, str)}
    would_be_skipped = any(mark.args[0] for mark in test.iter_markers("skipif"))
    if would_be_skipped or "s3" in words or not SLOW_FIXTURES.isdisjoint(test.fixturenames):
        return NEEDS_A_TOOL
    if test.get_closest_marker("slow"):
        return "slow"
    if "postgres" in words and ON_BOTH_ENGINES not in test.path.parents:
        return "repeats on PostgreSQL"
    return None


def cases_outside_the_sample(tests):
    """Return the cases of the tests marked `sampled`, apart from the first of each and every fourth after it."""
    cases = defaultdict(list)
    for test in tests:
        if test.get_closest_marker("sampled"):
            cases[test.function].append(test)
    return [case for each in cases.values() for number, case in enumerate(each) if number % SAMPLE_STEP]


class QuickRun:
    """Deselects what a quick run leaves out, and sums that up in one line."""

    def __init__(self):
        self.left_out = Counter()
        self.skipped_files = set()
        self.skipped_tests = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        """Leave out a file that skips itself when it is imported."""
        report = yield
        if report.skipped:
            report.outcome, report.longrepr = "passed", None
            self.skipped_files.add(report.nodeid)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        reasons = {test: reason for test in items if (reason := reason_to_leave_out(test))}
        remaining = [test for test in items if test not in reasons]
        reasons |= dict.fromkeys(cases_outside_the_sample(remaining), "further cases")
        items[:] = [test for test in items if test not in reasons]
        config.hook.pytest_deselected(items=list(reasons))
        self.left_out.update(reasons.values())
        self.left_out["files that need a judge"] = len(self.skipped_files)
        if hasattr(config, "workeroutput"):
            config.workeroutput["left_out"] = dict(self.left_out)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        """Take the counts from a worker of pytest-xdist. Each worker collects all the tests."""
        self.left_out = Counter(getattr(node, "workeroutput", {}).get("left_out", self.left_out))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        """Skip a test that turns out to import a judge."""
        report = yield
        error = call.excinfo and call.excinfo.value
        if isinstance(error, ModuleNotFoundError) and error.name in JUDGES:
            report.outcome, report.longrepr = "skipped", (str(item.path), None, str(error))
        return report

    def pytest_runtest_logreport(self, report):
        self.skipped_tests += is_skip(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        """Print nothing for a test that finds a judge missing only as it runs. The summary counts it."""
        return ("", "", "LEFT OUT") if is_skip(report) else None

    def pytest_terminal_summary(self, terminalreporter):
        left_out = self.left_out + Counter({NEEDS_A_TOOL: self.skipped_tests})
        if left_out:
            counts = ", ".join(f"{count} {reason}" for reason, count in left_out.most_common())
            terminalreporter.write_line(f"Left for scripts/test --all: {counts}")


class NoSkips:
    """Turns each skip of a test or a file into a failure."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return fail_if_skipped((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return fail_if_skipped((yield))


def is_skip(report):
    """Tell whether a report is of a skip. pytest also calls an expected failure skipped."""
    return report.skipped and not hasattr(report, "wasxfail")


def fail_if_skipped(report):
    """Return a report, as a failure if it was a skip."""
    if is_skip(report):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason}, and this run allows no skips"
    return report
