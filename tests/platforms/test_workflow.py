"""The workflow that runs the tests on real machines."""

from engine.toolchain import call
from platforms.guests import HOME, ROOT, from_conda_forge


def test_actionlint_finds_no_fault():
    if not (actionlint := HOME / "actionlint/bin/actionlint").exists():
        from_conda_forge("actionlint", HOME / "actionlint")
    call(actionlint, ROOT / ".github/workflows/test.yml")
