"""Collects the checks' outcomes, and lays them out."""

import contextlib
import traceback
from collections import Counter


def table(header, rows):
    lines = [["-" if cell is None else str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def shorten(text, length):
    return text if len(text) <= length else text[: length - 3] + "..."


class Verdicts:
    def __init__(self):
        self.outcomes = {}

    def check(self, subject, name, problems):
        """Passes if the list of problems is empty."""
        count = f"({len(problems)}) " if len(problems) > 1 else ""
        self.outcomes[subject, name] = ("FAIL", count + "; ".join(problems)) if problems else ("ok", "")
        if problems:
            print(f"FAIL {subject} {name}: {shorten(problems[0], 200)}", flush=True)

    def skip(self, subject, name, reason):
        self.outcomes[subject, name] = ("skip", reason)

    @contextlib.contextmanager
    def guarded(self, subject):
        """Turns an exception into one failure, so that the other checks still happen."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            traceback.print_exc()
            self.check(subject, "crashed", [repr(error)])

    def count(self, outcome):
        return sum(found == outcome for found, _ in self.outcomes.values())

    def grid(self, subjects):
        names = list(dict.fromkeys(name for subject, name in self.outcomes if subject in subjects))
        rows = [[subject, *(self.outcomes.get((subject, name), [None])[0] for name in names)] for subject in subjects]
        return table(["program", *names], rows)

    def listing(self, except_for):
        """One line for each check that the grid of `except_for` leaves out."""
        rows = [(*key, outcome) for key, (outcome, _) in self.outcomes.items() if key[0] not in except_for]
        return table(["subject", "check", "outcome"], rows)

    def explanations(self, max_characters=None):
        """Why checks were skipped or failed, cut to about `max_characters` characters."""
        skips = Counter(detail for outcome, detail in self.outcomes.values() if outcome == "skip")
        failures = [
            f"FAIL {' '.join(key)}: {why}" for key, (outcome, why) in self.outcomes.items() if outcome == "FAIL"
        ]
        if max_characters:
            failures = [shorten(line, max(70, max_characters // len(failures))) for line in failures]
        text = "\n".join([f"skipped {count}: {reason}" for reason, count in skips.items()] + failures)
        return shorten(text, max_characters + 500) if max_characters else text

    def totals(self):
        return f"{self.count('ok')} passed, {self.count('FAIL')} failed, {self.count('skip')} skipped"
