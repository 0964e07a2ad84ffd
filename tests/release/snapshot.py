"""A record of the public interface, with a line for each thing in it, and what differs from that record."""

import re
from dataclasses import dataclass

INSIDE, IS = " > ", "  = "
REQUIRED = "required"


def read(file):
    pairs = (line.partition(IS) for line in file.read_text().splitlines())
    return {name: value for name, _, value in pairs}


def write(file, entries):
    file.write_text("".join(f"{name}{IS * bool(value)}{value}\n" for name, value in sorted(entries.items())))


def announced(page):
    """The names in the table under the page's last heading, which lists the breaks."""
    return set(re.findall(r"^\| `(.+?)` \|.*\w.*\|$", page.rpartition("\n## ")[2], re.MULTILINE))


@dataclass
class Difference:
    breaks: dict[str, str]
    additions: list[str]

    @classmethod
    def between(cls, old, new):
        breaks = {name: "is gone" for name in old if name not in new}
        additions = []
        for name, value in new.items():
            if name in old:
                if value != old[name]:
                    breaks[name] = f"was `{old[name]}`, and is now `{value}`"
            elif value.startswith(REQUIRED) and name.rpartition(INSIDE)[0] in old:
                breaks[name] = "is new and required, so what worked without it now fails"
            else:
                additions.append(name)
        # What was inside a thing that is gone needs no word of its own.
        gone = old.keys() - new.keys()
        return cls(
            {name: why for name, why in breaks.items() if name.rpartition(INSIDE)[0] not in gone}, additions
        )


def check(file, entries, page, record):
    """What is wrong, or nothing. Recording takes additions, and only those breaks that the page announces."""
    found = Difference.between(read(file), entries)
    if silent := sorted(found.breaks.keys() - announced(page)):
        lines = [f"  {name}: {found.breaks[name]}" for name in silent]
        cure = "Undo it, or list each under Breaks in docs/compatibility.md, with what users must do."
        return "\n".join(["This BREAKS the public interface:", *lines, cure])
    if record:
        write(file, entries)
    elif found.additions or found.breaks:
        lines = [f"  {name}" for name in (*found.additions, *found.breaks)]
        cure = "If that is meant to last, run `.venv/bin/pytest tests/release --record-interface`."
        return "\n".join(["Nothing breaks unannounced, but the public interface has more:", *lines, cure])
    return ""
