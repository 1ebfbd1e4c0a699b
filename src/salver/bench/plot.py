"""Throughput against latency, as a picture."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from salver.bench.report import Report


def draw(report: Report, path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for number, (address, steps) in enumerate(report.results.steps.items()):
        timed = [step for step in steps if step.successes]
        rates, label = [step.answered for step in timed], address.replace("$", r"\$")  # or it would be read as TeX
        axes.plot(rates, [step.p99_ms or 0 for step in timed], f"C{number}o-", label=f"{label}, p99")
        axes.plot(rates, [step.p50_ms or 0 for step in timed], f"C{number}.--", label=f"{label}, p50")
    if report.p99_ms:
        axes.axhline(report.p99_ms, color="#444444", linewidth=1, linestyle=":", label="The goal for p99")
    axes.set(xlabel="Successful requests a second", ylabel="Latency, ms", yscale="log", xlim=(0, None))
    axes.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none"}):  # so that its words stay text
        figure.savefig(path)
