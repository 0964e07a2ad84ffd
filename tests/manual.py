"""The manual's examples, for the tests that run them."""

import re

from tests.lab.programs import REPO


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (REPO / "docs" / page).read_text(), re.DOTALL)


def example(page, language):
    return blocks(page, language)[0]
