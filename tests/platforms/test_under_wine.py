"""Tests of `make test` that meet what is different on Windows, run by a Python for Windows."""

from xml.etree import ElementTree

TESTS = [
    "cache/test_windows.py",
    "cache/test_commands.py::test_list_and_clear",
    "cache/test_mishaps.py::test_a_damaged_entry_is_compiled_again[code]",
    "cache/test_mishaps.py::test_the_least_recently_used_goes_first",
    "cache/test_warm_loads.py::test_a_loaded_model_outlives_its_files_and_the_cache[warm-True]",
    "cache/test_weights.py::test_a_program_without_its_weights_is_a_miss",
    "codegen/test_stack_probes.py::test_a_guard_page_within_a_frame_is_touched",
    "codegen/test_workers.py::test_workers_give_the_same_bits_and_end_with_the_load[2-8-2]",
]


def test_all_pass_and_none_is_skipped(wine, tmp_path):
    tests, report = (f"tests/{name}" for name in TESTS), tmp_path / "report.xml"
    wine.run_python("-m", "pytest", "-q", "-pno:cacheprovider", f"--junitxml=Z:{report}", *tests)
    assert ElementTree.parse(report).find("testsuite").get("skipped") == "0"
