"""Each test starts with an empty cache of its own, so none touches the user's and none finds another's programs."""

import os
import shutil
import sys
import tempfile

import pytest

# `make platforms` and `make pytorch` run these, by naming them.
collect_ignore = ["tests/platforms", "tests/pytorch"]
# Their trials fork, under limits on memory that only Linux enforces.
if sys.platform != "linux":
    collect_ignore.append("tests/mutation")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    # Unlike a fixture, this also surrounds the fixtures of wider scope that the test sets up.
    folder = tempfile.mkdtemp(dir=os.environ["LISSOM_CACHE_DIR"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LISSOM_CACHE_DIR", folder)
        try:
            return (yield)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::lissom.passes.rules.UnsettledWarning")
    # Windows does not delete a file that a model still maps.
    scratch = tempfile.TemporaryDirectory(prefix="lissom-tests-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    patch.setenv("LISSOM_CACHE_DIR", scratch.name)
    patch.delenv("LISSOM_CACHE_MB", raising=False)
    config.add_cleanup(scratch.cleanup)
    config.add_cleanup(patch.undo)
