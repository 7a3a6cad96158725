import csv
import gzip
import io
from datetime import datetime, timedelta

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from td_envs import LogWarning, read_episodes

HEADER = ["episode", "state", "time", "reward"]
ROWS = [
    ["007", "NA", datetime(2024, 1, 30, 9, 5), -0.5],
    ["7", "007", datetime(2023, 12, 31, 23, 0), 1250.25],
    ["007", "buy", datetime(2024, 2, 14, 8, 0), 2.0],
    ["7", "NA", datetime(2024, 1, 13, 1, 0), 0.0],
    ["007", "007", datetime(2024, 1, 30, 13, 0), 0.25],
]
EXPECTED = [(["NA", "007", "buy"], [-0.5, 12.25], True), (["007", "NA"], [1250.25], False)]


def listed(episodes):
    def name(state):
        return episodes.labels[state] if episodes.labels else state

    return [
        ([name(s) for s in e.observations.tolist()], e.rewards.tolist(), e.terminated)
        for e in episodes
    ]


def written(separator=",", time="%Y-%m-%d %H:%M", number=str, header=HEADER, **dialect):
    text = io.StringIO()
    rows = [[e, s, t.strftime(time), number(r)] for e, s, t, r in ROWS]
    csv.writer(text, delimiter=separator, **dialect).writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(text, name="log[1].csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return listed(read_episodes(tmp_path / name, **options))

    return read


SAME_CONTENT = {
    "clean": written(),
    "tabs": written("\t"),
    "semicolons and decimal commas": written(";", number=lambda r: str(r).replace(".", ",")),
    "byte-order mark": "\ufeff" + written(quoting=csv.QUOTE_ALL),
    "header case": written(header=["Episode", " STATE", "Time ", "Reward"]),
    "titles": "\nJourneys, 2024\n,,,\n\n" + written(),
    "blank rows": written().replace("\r\n", "\r\n\r\n,,,\r\n  \r\n"),
    "mixed line ends": written().replace("\r\n", "\n", 2),
    "carriage returns": written(lineterminator="\r"),
    "repeated header": written() + "\ufeff" + ",".join(HEADER) + "\r\n",
    "trailing separators": written(lineterminator="\n").replace("\n", ",,\n"),
    "a remark of two lines": written(header=[*HEADER, "remark"]).replace("-0.5", '-0.5,"a\r\nb"'),
    "money": written(number=lambda r: f"${r:,.2f}" if r > 0 else f"(${-r})" if r else "$ -"),
    "percentages": written(number=lambda r: f"{100 * r:g} %"),
    "day first": written(time="%d.%m.%Y %H:%M:%S"),
    "month first": written(time="%m/%d/%Y %I:%M %p"),
    "month first, short": written(time="%m/%d/%y %H:%M").replace("12/31", "12/30"),
    "year first, twelve hours": written(time="%Y-%m-%d %I:%M %p"),
    "a narrow space": written(time="%m/%d/%Y, %I:%M\u202f%p"),
    "named months": written(time="%b %d, %Y %H:%M"),
    "compact": written(time="%Y%m%d%H%M"),
}


@pytest.mark.parametrize("form", SAME_CONTENT)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, form):
    assert read(SAME_CONTENT[form], order="time", terminal={"buy": 10}) == EXPECTED


def test_every_format_gives_the_same_episodes(read, tmp_path):
    frame, options = pd.DataFrame(ROWS, columns=HEADER), {"order": "time", "terminal": {"buy": 10}}
    lines = frame.to_json(orient="records", lines=True, date_format="iso")
    assert read(lines, "log.jsonl", **options) == EXPECTED
    assert read(gzip.compress(written().encode()), "log.csv.gz", **options) == EXPECTED
    pytest.importorskip("pyarrow")
    assert read(frame.to_parquet(), "log.parquet", **options) == EXPECTED


def test_a_frame_may_have_an_index_categories_and_zones():
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"state": "category"}).set_index("episode")
    frame["time"] = frame["time"].dt.tz_localize("UTC")
    assert listed(read_episodes(frame, order="time", terminal={"buy": 10})) == EXPECTED


@pytest.mark.parametrize(
    "times", [pd.to_timedelta([2, 1], "D"), pd.PeriodIndex(["2020Q2", "2020Q1"], freq="Q")]
)
@pytest.mark.parametrize("states", [[(0, 1), (1, 1)], [True, False]])
def test_a_frame_names_states_as_python_prints_them(times, states):
    frame = pd.DataFrame({"episode": 1, "state": states, "t": times}, index=[0, 0])
    episodes = read_episodes(frame, order="t", terminal={states[0]: 3})
    assert listed(episodes) == [([str(states[1]), str(states[0])], [3], True)]


def test_time_zones_and_long_integers_order_exactly(read):
    zones = "episode,state,t\n1,b,2024-01-01T09:00:00Z\n1,a,2024-01-01T10:00:00+02:00\n"
    nanoseconds = "episode,state,t\n1,b,1700000000000000002\n1,a,1700000000000000001\n"
    fractions = "episode,state,t\n1,b,10.2\n1,a,9.75\n"
    for text in zones, nanoseconds, fractions:
        assert read(text, order="t") == [(["a", "b"], [0], True)]


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_day_against_month_is_refused_only_where_it_matters(read, name):
    def log(*dates):
        frame = pd.DataFrame({"episode": 1, "state": ["a", "b"], "t": dates})
        return frame.to_csv() if name == "log.csv" else frame.to_json(orient="records", lines=True)

    ambiguous = log("01-02-2024", "02-01-2024")
    with pytest.raises(ValueError, match=r"'0.-0.-2024' is ambiguous.*dates='dmy'"):
        read(ambiguous, name, order="t")
    assert read(ambiguous, name, order="t", dates="dmy")[0][0] == ["b", "a"]
    assert read(ambiguous, name, order="t", dates="mdy")[0][0] == ["a", "b"]
    assert read(log("03/03/2024", "01/02/2024"), name, order="t")[0][0] == ["b", "a"]


def test_a_thousand_against_a_decimal_is_refused(read):
    for text in "episode;state;reward\n1;a;1.250\n1;b;", 'episode,state,reward\n1,a,"1,250"\n1,b,':
        with pytest.raises(ValueError, match=r"line 2: '1.250' could be 1"):
            read(text)
        assert {read(text, decimal=mark)[0][1][0] for mark in ".,"} == {1.25, 1250}
    assert read("episode,state,reward\n1,a,1.250\n1,b,")[0][1] == [1.25]


def test_ties_keep_the_order_of_a_chronological_file_and_are_refused_in_another(read):
    assert read("episode,state,t\n1,b,1\n1,a,1\n1,c,2", order="t")[0][0] == ["b", "a", "c"]
    reversed_log = "episode,state,t,n\n1,c,2,3\n1,a,1,2\n1,b,1,1"
    with pytest.raises(ValueError, match="line 4: episode '1' has two different rows"):
        read(reversed_log, order="t")
    assert read(reversed_log, order=["t", "n"])[0][0] == ["b", "a", "c"]


def test_which_step_a_reward_belongs_to(read):
    text = "episode,state,reward\n1,a,{}\n1,b,2\n1,c,4\n"
    assert read(text.format(1))[0][1] == [1, 6]
    assert read(text.format(0), reward_on="entering")[0][1] == [2, 4]
    assert read(text.format(1), reward=False)[0][1] == [0, 0]
    with pytest.raises(ValueError, match=r"line 2: .* no step enters it"):
        read(text.format(1), reward_on="entering")
    with pytest.raises(ValueError, match=r"line 3: .* say which with reward_on"):
        read(text.format(""))


def test_small_integers_keep_their_numbers_and_others_are_labels(read):
    assert read("episode,state\n1,3\n1,10", terminal={10: 1}) == [([3, 10], [1], True)]
    assert read("episode,state\n1,007\n1,7", terminal=[7]) == [(["007", "7"], [0], True)]
    assert read("episode,state\n1,-1\n1,90210")[0][0] == ["-1", "90210"]


def test_end_states(read):
    panel = "episode,state\n1,A\n1,D\n1,D\n2,A\n2,A\n"
    expected = [(["A", "D"], [1], True), (["A", "A"], [0], False)]
    assert read(panel, terminal={"D": 1}) == expected
    assert read(panel, terminal=pd.Series({"D": 1})) == expected
    with pytest.warns(LogWarning, match="'D' is only repeated"):
        assert read(panel) == [(["A", "D"], [0], True), expected[1]]
    assert read("episode,state,reward\n1,A,0\n1,D,1\n1,D,1\n1,D,0")[0][1:] == ([0, 1, 1], False)
    with pytest.warns(LogWarning, match="No row has the end state 'paid'"):
        assert read(panel + "2,D\n", terminal={"D": 1, "paid": 0})[0] == expected[0]
    with pytest.raises(ValueError, match="no state 'a'"):
        read(panel, terminal={"a": 30, "D": 1})
    with pytest.raises(ValueError, match="no state 'd'; the states are 'A', 'D'"):
        read(panel, terminal={"d": 1})
    with pytest.raises(ValueError, match="line 7: episode '1' goes on after the end state 'D'"):
        read(panel + "1,A\n", terminal=["D"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("episode,state\n", "no rows of data"),
        ("id;state\n1;a\n", "no column 'episode'; its columns are 'id', 'state'"),
        ("episode,state,state\n1,a,b\n", "more than one column 'state'"),
        ("episode,state\n1,a\n\n\n1,\n", "line 5: the column 'state' is empty"),
        ("episode,state,reward\n1,a,1,5\n1,b,0\n", "line 2: there are more cells"),
        ("episode,state\n" + "1,a\n" * 300 + "1,a,b,c\n", "Line: 302.*Number of Columns"),
        ("episode,state,reward\n1,a,0\n1,b,inf\n", "line 3: 'inf' .* not a finite number"),
        ('episode,state\n1,"a\n1,b\n', "unterminated quote"),
        ('episode,state\r\n1,c\n1,"a\n1,b\n', "quote"),
        ("episode,state\n1,café\n".encode("cp1252"), "not UTF-8"),
        (("episode,state\n" + "1,a\n" * 9000 + "1,café\n").encode("cp1252"), "not UTF-8"),
        ("episode,state\n1,a\n".encode("utf-16"), "not UTF-8.*encoding="),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_its_cause_and_place(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_named_encoding(read, encoding):
    text = "episode,state\n1,café\n1,€\n".encode(encoding)
    assert read(text, encoding=encoding.removesuffix("-sig")) == [(["café", "€"], [0], True)]
    with pytest.raises(ValueError, match="unknown encoding"):
        read(text, encoding="ansi-ish")


def test_unfinished_episodes_may_be_ended_and_no_reward_goes_unsaid(read):
    text = "episode,state,reward\n1,home,2\n2,home,0\n2,buy,TRUE\n"
    expected = [(["home", "left"], [1], True), (["home", "buy"], [1], True)]
    assert read(text, terminal={"buy": 0, "left": -1}, unfinished="left") == expected
    assert read(text, unfinished="left")[0] == (["home", "left"], [2], True)
    with pytest.warns(LogWarning, match="left out.*: 1, worth 2 in all"):
        read(text)


def dated(times):
    return pd.DataFrame({"episode": 1, "state": list("abc"), "t": times.split(", ")})


@pytest.mark.parametrize(
    ("times", "dates"),
    [
        ("11.2019, 12.2019, 01.2020", "dmy"),
        ("112023, 122023, 012024", "mdy"),
        ("30112023, 31122023, 01012024", "dmy"),
        ("11302023, 12312023, 01012024", "mdy"),
        ("301120231200, 311220231200, 010120241200", "dmy"),
        ("301123, 311223, 010124", "dmy"),
        ("2023.8, 2023.9, 2023.11", "ymd"),
        ("Mar-05, Mar-24, Apr-06", None),
    ],
)
def test_dates_that_look_like_something_else_are_refused_until_named(read, times, dates):
    frame = dated(times)[::-1]
    with pytest.raises(ValueError, match="is ambiguous"):
        read(frame.to_csv(), order="t")
    if dates:
        assert read(frame.to_csv(), order="t", dates=dates)[0][0] == list("abc")
        numeric = frame.assign(t=pd.to_numeric(frame["t"]))
        assert listed(read_episodes(numeric, order="t", dates=dates))[0][0] == list("abc")


@pytest.mark.parametrize(
    "times",
    [
        "31/12/65, 31/12/85, 31/12/05",
        "31/12/99, 31/12/00, 31/12/01",
        "Nov-23, Mar-24, Apr-24",
        "Q4 2023, Q1 2024, Q2 2024",
        "0.2023, 1.2024, 11.2023",
        "2023.25, 2023.5, 2023.75",
        "201112, 201201, 201202",
        "20231130, 20231231, 20240101",
        "9, 10, 11",
    ],
)
def test_times_that_need_no_help(read, times):
    assert read(dated(times)[::-1].to_csv(), order="t")[0][0] == list("abc")


def test_doubtful_times(read):
    with pytest.raises(ValueError, match=r"century of .* is unclear"):
        read(dated("31/12/33, 31/12/66, 31/12/99").to_csv(), order="t")
    with pytest.raises(ValueError, match="line 3: '31132023'"):
        read(dated("30112023, 31132023, 01012024").to_csv(), order="t", dates="dmy")
    decimals = dated("1.2024, 11.2023, 12.2023")[::-1].to_csv()
    assert read(decimals, order="t", decimal=".")[0][0] == list("abc")


def test_ordered_categories_sort_in_their_own_order():
    frame = dated("low, mid, high")
    frame["t"] = pd.Categorical(frame["t"], frame["t"], ordered=True)
    assert listed(read_episodes(frame[::-1], order="t"))[0][0] == list("abc")


STEPS = "episode,state,reward,next_state,{}\n1,3,0,4,0\n1,4,1,5,1\n2,3,2,4,{}\n"


def test_a_log_of_steps_keeps_its_final_steps(read):
    won, cut = ([3, 4, 5], [0, 1], True), ([3, 4], [2], False)
    assert read(STEPS.format("other", 0)) == read(STEPS.format("done", 0)) == [won, cut]
    assert read(STEPS.format("terminated", 1)) == [won, ([3, 4], [2], True)]
    assert read(STEPS.format("done", 1), terminal=[5]) == [won, cut]
    both = "episode,state,next_state,done,truncated\n1,a,b,True,False\n2,a,c,True,True\n"
    assert [ended for *_, ended in read(both)] == [True, False]
    with pytest.raises(ValueError, match="line 4: episode '2' is done in 4, where other"):
        read(STEPS.format("done", 1))
    with pytest.raises(ValueError, match=r"line 2: .* has 9 as its 'next_state'"):
        read(STEPS.format("done", 0).replace("0,4,0", "0,9,0"))
    with pytest.raises(ValueError, match=r"line 2: .* goes on after 'done' is true"):
        read(STEPS.format("done", 0).replace("0,4,0", "0,4,1"))
    assert read(STEPS.format("done", 0), next_state=False, reward=False)[0][0] == [3, 4]


def test_a_last_step_without_its_next_state(read):
    with pytest.warns(LogWarning, match="read as its episode's last step"):
        assert read("episode,state,reward,done\n1,3,0,0\n1,4,1,1") == [([3, 4, 4], [0, 1], True)]
    with pytest.warns(LogWarning, match="read as its episode's last step"):
        mixed = read(STEPS.format("done", 0).replace("1,5,1", "1,,1"))
    assert mixed == [([3, 4, 4], [0, 1], True), ([3, 4], [2], False)]
    shifted = "episode,state,next_state\n1,a,b\n1,b,NA\n"
    with pytest.warns(LogWarning, match="no next state"):
        found = read(shifted)
    assert found == read("episode,state,done\n1,a,0\n1,b,1") == [(["a", "b"], [0], True)]


def test_names_of_columns_and_files_are_not_sql_or_patterns(read):
    read("episode,state\n1,x\n", "a'b.csv")
    name = 'x"); DROP TABLE cells; --'
    quoted = name.replace('"', '""')
    assert read(f'episode,"{quoted}"\n1,a\n1,b', "a'*.csv", state=name)[0][0] == ["a", "b"]


labels = st.text("ab7é ,;'\"=\n#", min_size=1, max_size=4).map(lambda text: f"<{text}>")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.lists(st.tuples(labels, st.floats(-1e6, 1e6)), min_size=1, max_size=4), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["%Y-%m-%d", "%d %B %Y", "%Y/%m/%d %H:%M"]),
    st.randoms(use_true_random=False),
)
def test_shuffled_rows_come_back_as_their_episodes(tmp_path_factory, logs, separator, form, random):
    rows = [
        [e, label, (datetime(2023, 12, 25) + timedelta(5 * t)).strftime(form), reward]
        for e, log in enumerate(logs)
        for t, (label, reward) in enumerate([*log, ("end", 0)])
    ]
    random.shuffle(rows)
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([HEADER, *rows])
    expected = [([s for s, _ in log] + ["end"], [r for _, r in log], True) for log in logs]
    assert sorted(listed(read_episodes(path, order="time", decimal="."))) == sorted(expected)


@pytest.mark.filterwarnings("ignore::td_envs.LogWarning")
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, len(written()) - 1), st.integers(0, 9), st.text('\n\r",;0e-/ \0', max_size=3))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, place, cut, inserted):
    path, text = tmp_path_factory.mktemp("logs") / "log.csv", written()
    path.write_bytes((text[:place] + inserted + text[place + cut :]).encode())
    try:
        episodes = read_episodes(path, order="time")
    except ValueError as error:
        message = str(error)
    else:
        message = "log.csv" * (len(episodes.observations) == episodes.n_steps + len(episodes))
    assert "log.csv" in message


def test_a_next_state_called_na_is_a_state_once_it_is_named(read):
    text = "episode,state,next_state\n1,EU,NA\n2,EU,US\n"
    assert read(text, terminal={"NA": 1, "US": 0})[0] == (["EU", "NA"], [1], True)
    with pytest.warns(LogWarning, match="'NA' is read as no next state"):
        read(text)


@pytest.mark.parametrize("done", ["0 1 0 0 1", "1 1 0 0 0", "no yes no no no"])
def test_declared_end_states_outrank_a_done_column(read, done):
    rows = zip("11222", ["ad", "buy", "ad", "site", "site"], done.split(), strict=True)
    text = "episode,state,done\n" + "\n".join(map(",".join, rows))
    expected = [(["ad", "buy"], [1], True), (["ad", "site", "site"], [0, 0], False)]
    assert read(text, terminal={"buy": 1}) == expected


def test_an_outcome_that_has_not_happened_yet_is_no_error(read):
    with pytest.warns(LogWarning, match="'quit'.*stop in 'cart' are unfinished"):
        found = read("episode,state\n1,ad\n1,buy\n2,ad\n2,cart\n", terminal={"buy": 1, "quit": 0})
    assert [ended for *_, ended in found] == [True, False]
