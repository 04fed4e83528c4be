"""Runs the suite's own run_tests.py, and writes each outcome to outcomes.json.

usage: report.py tests/run_tests.py [its arguments]
"""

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


unittest.TextTestRunner.resultclass = Result
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
