"""The option that every analysis has: which rows are its cohort."""

from typing import Annotated

from ...schemas.options import Help, Options

ANALYSIS = "The analysis"
WHERE_HELP = """Use only these rows, such as "age >= 50 and sex == 'F'"."""


class CohortOptions(Options):
    """The base of each analysis's options."""

    where: Annotated[str, Help(ANALYSIS, "FILTER", WHERE_HELP)] = ""

    def mentioned(self) -> list[str] | None:
        """Return the words that may name a column, or None for all. Of a file, only these columns are read."""
        from .language.syntax import words_of

        texts = [value for value in dict(self).values() if isinstance(value, str) and value]
        return [*texts, *(word for text in texts for word in words_of(text))]
