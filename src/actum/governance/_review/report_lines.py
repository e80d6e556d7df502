"""The reports of a name's processes, as the commands print them."""

from collections.abc import Iterator

import click

from actum._os.terminal import visible
from actum.governance._model.report import ProcessReport
from actum.governance._model.statement import short
from actum.governance._review.status import NO_REPORT, NameStatus

_COLOURS = {"serving": "green", "failing": "red"}


def report_lines(status: NameStatus, *, full: bool) -> Iterator[str]:
    """Indented, to go under the name. With `full`, the launch and each offered tool are there too."""
    if not status.reports:
        yield f"  {visible(status.reports_fault or NO_REPORT)}"
    for report in status.reports:
        state = click.style(f"{report.state:<9}", fg=_COLOURS.get(report.state, "yellow"))
        runs_on = f"{short(report.digest)}  " if report.digest else ""
        counts = f"{len(report.offered)} offered, {len(report.hidden)} hidden"
        yield f"  {state} " + visible(f"{runs_on}{report.process}: {counts}")
        for line in _details(report, full):
            yield f"    {visible(line)}"


def _details(report: ProcessReport, full: bool) -> Iterator[str]:
    if report.reason:
        yield report.reason
    yield from report.notes
    if full and report.launch:
        yield from report.launch.lines
    if report.edit:
        yield f"Its edited entry waits. {report.edit.reason}"
        if full:
            yield from (f"  {line}" for line in report.edit.launch.lines)
    if full:
        yield from (f"offers {name}" for name in report.offered)
    # When all are hidden for the reason above, a line for each would say nothing new.
    if full or report.state != "stopped":
        for tool in report.hidden:
            yield f"hides {tool.name}: {tool.why}. {tool.detail}".rstrip()
