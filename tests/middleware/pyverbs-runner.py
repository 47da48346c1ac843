"""Runs rdma-core's suite from ./tests. The file "outcomes" gets a line for each pass and skip."""

import importlib
import sys
import unittest


def record(*words):
    with open("outcomes", "a") as outcomes:
        print(*words, file=outcomes)


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        super().addSuccess(test)
        record("passed", test.id())

    def addSkip(self, test, reason):
        super().addSkip(test, reason)
        record("skipped", test.id(), reason)


sys.path[:0] = [".", "tests"]
suite = importlib.import_module("tests")
importlib.import_module("args_parser").parser.parse_args()
unittest.main(module=suite, testRunner=unittest.TextTestRunner(resultclass=Result))
