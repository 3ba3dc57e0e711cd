"""A part's label is the same whether it is worked out or recalled from a part with another name."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mailferry.extract import mime

NAMES = st.sampled_from(["a.csv", "Orders 12.csv", "b.pdf", "name", "utf-8", " a", "a ", "(a", "a/b", "=?", "é"])
PIECES = st.one_of(
    st.sampled_from(["; ", " ", '"', "\\", "file", "charset=", "boundary=", "filename*=", "filename=", ";\r\n "]),
    st.builds('{}name="{}"'.format, st.sampled_from(["; ", "; file", "; x", ""]), NAMES),
)
LINES = st.builds(
    "{}{}\r\n".format,
    st.sampled_from(
        [
            "Content-Type: text/csv",
            "Content-Type: multipart/mixed",
            "Content-Type: ",
            "Content-Disposition: attachment",
            "Content-Disposition: ",
            "Content-Transfer-Encoding: ",
            "Content-Description: ",
        ]
    ),
    st.lists(PIECES, max_size=4).map("".join),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=2000)
@given(st.lists(LINES, max_size=3))
def test_recalling_a_label_changes_nothing(lines):
    block = "".join(lines).encode()
    assert mime._recall_label(block, "text/plain") == mime._part_label(block, "text/plain")


def test_parts_that_differ_in_their_names_are_worked_out_once():
    block = 'Content-Type: text/csv; name="{0}"\r\nContent-Disposition: attachment; filename="{0}"\r\n'
    names = [f"orders {number}.csv" for number in range(10)]
    before = mime._remembered_label.cache_info().misses
    assert [mime._recall_label(block.format(name).encode(), "text/plain")[0].name for name in names] == names
    assert mime._remembered_label.cache_info().misses - before <= 1
