from conformance.node_tests import shares


def pytest_terminal_summary(terminalreporter):
    reports = [report for kind in ("passed", "failed", "xfailed") for report in terminalreporter.stats.get(kind, [])]
    outcomes = [value for report in reports for name, value in report.user_properties if name == "conformance"]
    if outcomes:
        terminalreporter.section("ONNX node tests")
        for claim, share in shares(outcomes).items():
            terminalreporter.write_line(f"{claim}: {share}")
