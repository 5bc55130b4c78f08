import time

import pytest

from fscil.cli.output import printable, table

COLUMNS = {"name": "class", "score": "accuracy"}


def test_text_is_aligned_left_and_numbers_right():
    rows = [{"name": "red", "score": 7.125}, {"name": "", "score": 100}, {"name": "dark green"}]
    assert table(rows, COLUMNS).split("\n") == [
        "class       accuracy",
        "red             7.12",
        "                 100",
        "dark green         –",
    ]


def test_a_table_without_rows_is_its_heading():
    assert table([], COLUMNS) == "class  accuracy"


def test_wide_characters_take_two_columns():
    rows = [{"name": "森林公園", "score": 1}, {"name": "red", "score": 2}]
    assert table(rows, COLUMNS).split("\n") == ["class     accuracy", "森林公園         1", "red              2"]


@pytest.mark.parametrize("name", ["[bold]a[/bold]", "[/x]", ":smile:", "http://a.b 12", "a\\[b]", "word " * 500 + "x"])
def test_text_stays_text_on_any_terminal(monkeypatch, name):
    for variable, value in {"COLUMNS": "10", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(variable, value)
    assert table([{"name": name}], {"name": name}) == f"{name}\n{name}"


def test_control_characters_are_escaped_before_columns_are_measured():
    rows = [{"name": "\x1b[2J\a\r\t\n", "score": 1}, {"name": "red", "score": 2}]
    assert printable(table(rows, COLUMNS)).split("\n") == [
        r"class              accuracy",
        r"\x1b[2J\x07\r\t\n         1",
        r"red                       2",
    ]


def test_a_thousand_rows_are_quick():
    columns = {key: key for key in "abcdefgh"}
    rows = [dict.fromkeys(columns, number / 7) for number in range(1000)]
    start = time.process_time()
    assert len(table(rows, columns).split("\n")) == 1001
    assert time.process_time() - start < 1
