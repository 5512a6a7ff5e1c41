"""The quick, seeded form of `make fuzz`."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.faults.fuzz import TOKENS
from tests.faults.readers import READERS
from tests.support.reading import write

INSERTIONS = st.text('()[]{}"\t\n ,|*#-_<>019BO', max_size=3) | st.sampled_from(TOKENS)


@pytest.mark.parametrize("name", READERS)
def test_the_seeds_are_read(name):
    for seed in READERS[name].seeds:
        READERS[name].checks[0](write("seed", seed))


@pytest.mark.parametrize("name", READERS)
@given(st.data())
def test_a_damaged_file_gives_sound_examples_or_our_error(name, data):
    text = data.draw(st.sampled_from(READERS[name].seeds))
    for _ in range(data.draw(st.integers(1, 3))):
        at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = text[:at] + data.draw(INSERTIONS) + text[at + length :]
    with tempfile.TemporaryDirectory() as folder:
        READERS[name].survives(write(Path(folder, "a"), text))
