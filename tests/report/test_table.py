"""The Markdown and LaTeX tables keep their numbers as formatted and their names as text."""

import re

import pytest

from fscil.report.table import Estimate, Row, as_latex, as_markdown


def rows(name):
    return [Row(name, 2, [Estimate(90.0), Estimate(80.5)], [Estimate(85.25, 1.0), Estimate(9.5), Estimate()])]


def unpadded(table):
    return re.sub(" +", " ", table).splitlines()


def test_markdown():
    heading, rule, body = unpadded(as_markdown(rows("1e3")))
    assert heading == "| Method | Seeds | 0 | 1 | Average | PD | aHM |"
    assert re.fullmatch(r"\| ?:?-+ ?\|( ?-+: ?\|){6}", rule)
    assert body == "| 1e3 | 2 | 90.00 | 80.50 | 85.25 ± 1.00 | 9.50 | – |"


def test_latex():
    assert unpadded(as_latex(rows("1e3"))) == [
        r"% needs \usepackage{booktabs}",
        r"\begin{tabular}{lrrrrrr}",
        r"\toprule",
        r"Method & Seeds & 0 & 1 & Average & PD & aHM \\",
        r"\midrule",
        r"1e3 & 2 & 90.00 & 80.50 & 85.25 $\pm$ 1.00 & 9.50 & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("name", "markdown", "latex"),
    [
        ("a|b", r"a\|b", r"a\textbar{}b"),
        ("[x]*", r"\[x\]\*", "{[}x{]}{*}"),
        ("_dem_vit 5%", r"\_dem_vit 5%", r"\_dem\_vit 5\%"),
        ("a\nb", "a b", "a b"),
        ("a\rb", "a b", "a b"),
    ],
)
def test_names_stay_text(name, markdown, latex):
    assert unpadded(as_markdown(rows(name)))[2].startswith(f"| {markdown} | 2 |")
    assert unpadded(as_latex(rows(name)))[5].startswith(f"{latex} & 2 &")
