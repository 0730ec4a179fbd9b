"""The README's bar chart of netweld's speed over the fastest peer, as SVG."""

from pathlib import Path

from jinja2 import Template

from benchmarks.results import lead, mean_lead


def draw_chart(models, cpu):
    """`models` holds each model's races by thread count."""
    counts = sorted({threads for races in models.values() for threads in races})
    columns = [[races.get(n, {"engines": {}}) for races in models.values()] for n in counts]
    rows = {name: [lead(column[i]) or 0 for column in columns] for i, name in enumerate(models)}
    rows = dict(sorted(rows.items(), key=lambda row: -row[1][0]))
    rows["geometric mean"] = [mean_lead(column) or 0 for column in columns]
    largest = max(1, *(speed for speeds in rows.values() for speed in speeds))
    source = Path(__file__).with_name("chart.svg.jinja").read_text()
    template = Template(source, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return template.render(rows=rows, counts=counts, largest=largest, cpu=cpu)
