"""The result of a chi-square test, and how it is printed."""

from typing import Any, NamedTuple, Self

from ..results import figure, p_value


class ChiSquare(NamedTuple):
    """A test's statistic, with its distribution's degrees of freedom."""

    statistic: float
    degrees_of_freedom: int
    p_value: float

    @classmethod
    def of(cls, statistic: float, degrees_of_freedom: int) -> Self:
        from scipy.special import chdtrc

        return cls(statistic, degrees_of_freedom, float(chdtrc(degrees_of_freedom, statistic)))

    def figures(self, name: str) -> dict[str, Any]:
        """Return it as plain values, under keys that begin with the test's name."""
        return dict(zip(keys_of(name), self, strict=True))

    def in_words(self) -> str:
        degrees = "degree" if self.degrees_of_freedom == 1 else "degrees"
        printed = p_value(self.p_value)
        p = f"< {printed[1:]}" if printed.startswith("<") else f"= {printed}"
        return f"chi-square {figure(self.statistic)} on {self.degrees_of_freedom} {degrees} of freedom, p {p}"


def keys_of(name: str) -> list[str]:
    """Return the keys of a test's figures."""
    return [f"{name}_statistic", f"{name}_df", f"{name}_p"]
