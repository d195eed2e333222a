"""Runs the blocks of docs/operations.md, in order."""

import re
from collections import deque
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/operations.md"
HEADING_OR_BLOCK = re.compile(r"^## (?P<heading>[^\n]+)|^```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)
WHO = re.compile(r"# As (?P<users>\w+(?: and \w+)*)(?P<fails>, which fails)?\n")


class Manual:
    def __init__(self, container):
        self._container = container
        self.pending = deque()
        heading = None
        for match in HEADING_OR_BLOCK.finditer(PAGE.read_text()):
            heading = match["heading"] or heading
            if match["code"]:
                self.pending.append((heading, match["language"], match["code"]))

    def follow(self, heading):
        """Runs the page's next block, which must be under `heading`, and returns its output."""
        found, language, code = self.pending.popleft()
        assert found == heading, f"the page's next block is under {found!r}"
        who = WHO.match(code)
        assert who, f"this block does not say who runs it:\n{code}"
        options = {"python": language == "python", "fails": bool(who["fails"])}
        return "\n".join(self._container.run(code, user, **options) for user in who["users"].split(" and "))
