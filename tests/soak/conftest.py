from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """Add up what the seeds that passed went through."""
    totals = Counter()
    for report in terminalreporter.getreports("passed"):
        if "soak/" in report.nodeid:
            totals.update(dict(report.user_properties))
    for name, count in sorted(totals.items()):
        terminalreporter.line(f"{count:>8,}  {name}")
