"""Runs the suite's own run_tests.py, and writes each outcome to outcomes.json.

usage: report.py tests/run_tests.py [its arguments]
"""

import atexit
import gc
import json
import os
import runpy
import sys
import unittest
from collections.abc import Iterable


class Result(unittest.TextTestResult):
    def startTestRun(self) -> None:
        self.started: list[unittest.TestCase] = []

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.started.append(test)

    def stopTestRun(self) -> None:
        outcomes: dict[str, dict[str, str]] = {}

        def note(outcome: str, tests: Iterable[tuple[unittest.TestCase, str]]) -> None:
            for test, detail in tests:
                outcomes[test.id().removeprefix("tests.")] = {"outcome": outcome, "detail": detail}

        note("pass", ((test, "") for test in self.started))
        note("skip", self.skipped)
        note("fail", self.failures + self.errors)
        with open("outcomes.json", "w", encoding="utf-8") as file:
            json.dump(outcomes, file)


# When Python 3.13 collects a cycle, pyverbs 56 closes a context before its CQs, and then uses it after it is freed.
gc.disable()
atexit.register(gc.freeze)
unittest.TextTestRunner.resultclass = Result
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
