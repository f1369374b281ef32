"""Writes a study's report as one HTML page. It has no script, loads nothing, and escapes every text."""

import base64
from html import escape
from typing import TYPE_CHECKING

from ...learning.privacy.disclosure import MIN_GROUP_ROWS, MIN_TABLE_ROWS
from ...learning.statistics.results import Chart, Result, Section
from ...schemas.wire import software_version
from ...schemas.wording import for_command_line, worded
from .charts import as_svg

if TYPE_CHECKING:
    from .report import StudyReport

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.25; margin-bottom: .4rem; }
h2 { font-size: 1.2rem; margin: 2.6rem 0 .4rem; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; }
dt, .remarks, .asked { color: #4d5866; }
dd { margin: 0; }
a { color: #1d5fa8; }
.asked, .remarks { font-size: .9rem; margin: .4rem 0; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; margin: .8rem 0; font-size: .92rem; font-variant-numeric: tabular-nums;
  border-block: 2px solid; overflow-wrap: normal; }
caption { text-align: left; font-weight: 600; padding-bottom: .2rem; white-space: nowrap; }
th { border-bottom: 1px solid; vertical-align: bottom; }
th, td { padding: .2rem .7rem; text-align: right; }
td { white-space: pre; }
th:first-child, td:first-child { text-align: left; }
tbody tr:nth-child(even) { background: #f3f5f8; }
img { max-width: 100%; }
.refusal { border-left: 4px solid #b3261e; background: #fcf0ef; padding: .6rem .9rem; }
@media print { nav { display: none; } table, img { break-inside: avoid; } h2 { break-after: avoid; } }
"""


def page(report: "StudyReport") -> str:
    """Return the whole document."""
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(report.plan.title or '')}</title><style>{_STYLE}</style>"
    )
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head>\n<body>\n{body(report)}\n</body></html>\n'


def body(report: "StudyReport") -> str:
    """Return the report without the document around it."""
    plan = report.plan
    facts = {
        "Purpose": plan.purpose,
        "Tables": f"{', '.join(_table_names(report))}; {plan.rows:,} rows in all",
        "Results": f"Differentially private, with {report.privacy}" if report.privacy else "Exact",
        "Job": report.job,
    }
    numbered = list(enumerate(report.sections, 1))
    links = "".join(f'<li><a href="#analysis-{number}">{escape(each.title)}</a></li>' for number, each in numbered)
    parts = [
        f"<h1>{escape(plan.title or '')}</h1>",
        f"<dl>{''.join(f'<dt>{name}</dt><dd>{escape(text)}</dd>' for name, text in facts.items() if text)}</dl>",
        f"<nav><ol>{links}</ol></nav>",
        *(_section(number, section) for number, section in numbered),
        '<section id="methods"><h2>Methods</h2>',
        *(f"<p>{escape(paragraph)}</p>" for paragraph in methods(report)),
        "</section>",
    ]
    return "\n".join(parts)


def _table_names(report: "StudyReport") -> list[str]:
    return [table if table == site else f"{site} ({table})" for table, site in report.plan.sites.items()]


def _section(number: int, section: Section) -> str:
    outcome = section.outcome
    parts = [f"<h2>{number}. {escape(section.title)}</h2>", f'<p class="asked">{escape(_sentence(section.words))}</p>']
    if isinstance(outcome, Result):
        parts += [f'<div class="wide">{table.as_html()}</div>' for table in outcome.tables()]
        parts.append(f'<p class="remarks">{escape(" ".join(outcome.remarks()))}</p>')
        parts += map(_image, outcome.charts())
    else:
        parts.append(f'<p class="refusal">No result. {escape(worded(outcome.message, for_command_line))}</p>')
    return f'<section id="analysis-{number}">\n{"".join(parts)}\n</section>'


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def _image(chart: Chart) -> str:
    picture = base64.b64encode(as_svg(chart)).decode()
    return f'<img alt="{escape(chart.description)}" src="data:image/svg+xml;base64,{picture}">'


def methods(report: "StudyReport") -> list[str]:
    """Return paragraphs that say how the rows were pooled, what ran on them, and what was withheld."""
    plan = report.plan
    sites = list(plan.sites.values())
    tables = f"{len(sites)} tables ({', '.join(sites)})" if len(sites) > 1 else f"one table ({sites[0]})"
    data = [f"We drew on {plan.rows:,} rows from {tables}, with warifu {software_version()}."]
    if report.protocol == "plain":
        data.append("The rows were analysed in the clear, on one machine.")
    else:
        data.append(
            "Each value was split into additive secret shares, and all statistics were computed on the pooled shares "
            "by secure multi-party computation, so no server could read a row."
        )
    if plan.policy.limited:
        data.append("Each owner of a table approved the whole plan before any of it ran.")
    data.append(
        "Each analysis used the cohort that is stated below its table. Regressions and curves left out the rows "
        "that lacked one of their values."
    )

    ran = dict.fromkeys(result.method() for _, result in report.results)
    return [" ".join(data), " ".join(ran), " ".join(_disclosure(report))]


def _disclosure(report: "StudyReport") -> list[str]:
    """Return the sentences on noise and on what was withheld."""
    if report.privacy:
        sentences = [f"All results together are differentially private, with {report.privacy}."]
    elif report.plan.policy.limited:
        sentences = [
            f"No noise was added. A cohort had to have at least {MIN_TABLE_ROWS} rows, and no figure that rests on 1 "
            f"to {MIN_GROUP_ROWS - 1} rows was released."
        ]
    else:
        sentences = ["No noise was added, and no disclosure limits applied, since all rows were the analyst's own."]
    remarks = []
    for number, section in enumerate(report.sections, 1):
        outcome = section.outcome
        if isinstance(outcome, Result):
            remarks += [f"Analysis {number}: {sentence}" for sentence in outcome.withheld()]
        else:
            remarks.append(f"Analysis {number} gave no result: {worded(outcome.cause, for_command_line)}")
    return sentences + (remarks or ["Nothing was withheld."])
