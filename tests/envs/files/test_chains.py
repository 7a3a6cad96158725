import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from td_envs import read_chain

# From NA: v = 0.5 w + 0.25, and from 007: w = 0.5 v + 0.25 w.
VALUES = {"NA": 0.375, "007": 0.25}
MATRIX = ",NA,007,won,lost\nNA,0,0.5,0.25,0.25\n007,0.5,0.25,0,0.25\nwon,0,0,1,0\nlost,0,0,0,1\n"
SAME_CHAIN = {
    "clean": MATRIX,
    "semicolons": "\ufeff" + MATRIX.replace(",", ";").replace(".", ","),
    "titles and notes": "Ratings, 2024\n\n" + MATRIX + ",,,,\nSource: us\n",
    "no corner": MATRIX[1:],
    "spaces": MATRIX[1:].replace(",", "  "),
    "margin": "".join(f",{line}\n" for line in MATRIX.splitlines()),
    "header case": MATRIX.replace(",NA,007,won,lost", "From/To,na,007,Won,LOST"),
    "percent, no rows for ends": "from,NA,007,won,lost\nNA,-,50%,25%,25%\n007,50%,25%,,25%\n",
    "hundreds and a total": ",NA,007,won,lost,Total\nNA,0,50,25,25,100\n007,50,25,0,25,100\n",
    "reordered": "lost,007,who,won,NA,note\n.25,.25,007,0,.5,ok\n.25,.5,NA,.25,0,\n",
    "no row labels": "NA,007,won,lost\n0,.5,.25,.25\n.5,.25,0,.25\n0,0,1,0\n0,0,0,1\n",
    "edges": "From,To,P\nNA,007,.5\nNA,won,.25\nNA,lost,.25\n007,NA,.5\n007,007,.25\n007,lost,.25",
    "counts": "target;source;count\n007;NA;2\nwon;NA;1\nlost;NA;1\nNA;007;2\n007;007;1\nlost;007;1",
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "chain.csv").write_text(text, encoding="utf-8")
        return read_chain(tmp_path / "chain.csv", **options)

    return read


def inner_values(chain):
    named = zip(chain.labels, chain.values(), chain.absorbing, strict=True)
    return {label: value for label, value, ends in named if not ends}


@pytest.mark.parametrize("form", SAME_CHAIN)
def test_every_form_gives_the_same_values(read, form):
    assert inner_values(read(SAME_CHAIN[form], terminal={"won": 1})) == pytest.approx(VALUES)


def test_frames_and_parquet(tmp_path):
    frame = pd.read_csv(io.StringIO(MATRIX), index_col=0, keep_default_na=False)
    sources = [frame, frame.reset_index()]
    if pytest.importorskip("pyarrow"):
        frame.to_parquet(tmp_path / "a.parquet")
        frame.rename_axis("rating").to_parquet(tmp_path / "b.parquet")
        sources += tmp_path.iterdir()
    for source in sources:
        assert inner_values(read_chain(source, terminal={"won": 1})) == pytest.approx(VALUES)


@pytest.mark.parametrize("total", ["All", "Grand Total", "Gesamt"])
@pytest.mark.parametrize("form", ["both", "column", "row"])
def test_totals_are_no_states(total, form):
    pairs = ["AA"] * 9 + ["AB", "BA", "BD"] + ["BB"] * 8
    left, entered = map(np.array, zip(*pairs, strict=True))
    pivot = pd.crosstab(left, entered, margins=True, margins_name=total)
    pivot = {"both": pivot, "column": pivot[:-1], "row": pivot.iloc[:, :-1]}[form]
    assert read_chain(pivot, normalize=True).absorption_times() == pytest.approx([30, 20, 0])


def test_a_state_may_take_half_of_every_row(read):
    assert read(",a,b,c\na,.25,.25,.5\nb,.4,.1,.5").absorption_times() == pytest.approx([2, 2, 0])


def test_a_named_encoding(tmp_path):
    for text in ",é,end\né,.5,.5", "from,to,p\né,end,1":
        (tmp_path / "m.csv").write_text(text, encoding="utf-16")
        assert read_chain(tmp_path / "m.csv", encoding="utf-16").labels == ("é", "end")


def test_rewards_are_paid_on_leaving_and_at_the_end(read):
    matrix = read(",a,end,reward\na,0.75,0.25,-1\nend,,,10\n")
    edges = read("from,to,p,reward\na,a,0.75,-1\na,end,0.25,9\n")
    assert inner_values(matrix) == inner_values(edges) == {"a": pytest.approx(6)}


def test_numbered_states_keep_their_numbers(read):
    chain = read("from,to,p\n2,1,0.75\n2,4,0.25\n", terminal={4: 1})
    assert chain.labels is None
    assert chain.values().tolist() == [0, 0, 0.25, 0, 0]
    assert np.flatnonzero(chain.absorbing).tolist() == [1, 4]
    assert np.flatnonzero(chain.live).tolist() == [2]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (",a,b\na,0.5,0.49\n", {}, "row 'a' sums to 0.99, not 1; pass normalize=True"),
        (",a,b\na,0.5,0\nb,0.5,1\n", {}, "transpose"),
        (",a,b\na,1.5,-0.5\n", {}, "row 'a', column 'b': the probability is -0.5"),
        (",a,b\na,0.5,0.5\nb,x,1\n", {}, "line 3, column 'a': 'x' is not a finite number"),
        (",a,b\na,0.5,0.5\na,0,1\n", {}, "two rows called 'a'"),
        (",a,bb\na,0.5,0.5\nb,1,0\n", {}, "rows 'b' without columns, and the columns 'bb'"),
        (",a,b,n\na,90,10,500\nb,0,100,\n", {"normalize": True}, "without the column 'n'"),
        ("from,to\na,b\n", {}, "no column 'probability'"),
        ("x,y,z\na,b,1\n", {}, "neither an edge list"),
        (MATRIX, {"terminal": ["win"]}, "terminal: there is no state 'win'"),
        (MATRIX, {"start": "won"}, "start includes absorbing states"),
        ("1," * 4000 + "\n", {}, "above the limit of 3,000 states"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_its_cause(read, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, **options)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(2, 5), st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_a_matrix_from_pandas_comes_back(tmp_path_factory, n, seed, named, header, index):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(0, 2, (n, n)) * rng.random((n, n))
    matrix[0, -1] = matrix[:, 0] = 0
    matrix[:, -1] += (matrix.sum(axis=1) == 0) | (np.arange(n) == 0)
    matrix /= matrix.sum(axis=1, keepdims=True)
    names = [f"s{i}" for i in range(n)] if named else None
    path = tmp_path_factory.mktemp("chains") / "matrix.csv"
    pd.DataFrame(matrix, names, names).to_csv(path, header=header, index=header and index)
    np.testing.assert_allclose(read_chain(path).transitions.toarray(), matrix)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.lists(st.sampled_from(["", "a", "b", "0", "1", "0.5", "reward"]), max_size=4)))
def test_any_grid_is_a_chain_or_is_refused_by_name(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("chains") / "grid.csv"
    path.write_text("\n".join(map(",".join, rows)))
    try:
        message = "grid.csv" * np.allclose(read_chain(path).transitions.sum(axis=1), 1)
    except ValueError as error:
        message = str(error)
    assert "grid.csv" in message
