import random

import pytest

from gpuhour.model.errors import BadInput
from tests.faults.fuzzing import attempt, mutated, targets

TARGETS = targets()


@pytest.mark.parametrize("name", TARGETS)
def test_anything_gives_a_result_or_a_message(name):
    target, dice = TARGETS[name], random.Random(name)
    for _ in range(target.rounds):
        attempt(target, mutated(dice.choice(target.seeds), dice))


def test_a_count_too_large_to_divide_is_refused(books):
    trace = books.file(f"sn,cpu_milli,memory_mib,gpu,model\nn1,{'9' * 40},1,2,P100\n")
    with pytest.raises(BadInput, match="cpu_milli must be a whole number"):
        books.load(trace)


def test_parquet_with_a_damaged_page_is_refused(books):
    content = TARGETS["bill"].seeds[-1]
    (file := books.file("")).write_bytes(content[:4] + b"\xff" * 8 + content[12:])
    with pytest.raises(BadInput, match="cut short or damaged"):
        books.load(file)
