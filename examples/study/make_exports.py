"""Writes the exports of three made-up hospitals and a registry into the current folder, each in its own habits.

The patients are simulated. The hazard of death doubles with each ten years of age, is 1.4 times as high in men, and
grows with creatinine to the power of 0.8. The odds of dialysis grow with its square.
"""

import csv
from datetime import date, timedelta
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

END_OF_STUDY = date(2024, 12, 31)
MICROMOLES_IN_MG_PER_DL = 88.42


class Patient(NamedTuple):
    number: int
    age: int
    is_male: bool
    smoking: int
    """0 for never, 1 for former, and 2 for current."""
    creatinine: float | None
    """In mg/dL."""
    enrolled: date
    last_seen: date
    died: bool


def patients(first_number: int, count: int, mean_age: float, random: np.random.Generator) -> list[Patient]:
    ages = random.normal(mean_age, 11, count).clip(30, 99).astype(int)
    are_male = random.random(count) < 0.48
    smoking = random.choice(3, count, p=[0.5, 0.3, 0.2])
    creatinine = random.lognormal(0.15 * are_male + 0.004 * (ages - 65) - 0.05, 0.3)
    hazards = 0.03 * 2 ** ((ages - 65) / 10) * 1.4**are_male * creatinine**0.8 * np.array([1, 1.2, 1.8])[smoking]
    days_to_death = np.ceil(random.exponential(365.25 / hazards))
    days_followed = random.integers(365, 3650, count)
    is_measured = random.random(count) > 0.06
    result = []
    for row in range(count):
        enrolled = END_OF_STUDY - timedelta(int(days_followed[row]))
        last_seen = enrolled + timedelta(int(min(days_to_death[row], days_followed[row])))
        measured = float(creatinine[row]) if is_measured[row] else None
        died = bool(days_to_death[row] <= days_followed[row])
        person = first_number + row, int(ages[row]), bool(are_male[row]), int(smoking[row])
        result.append(Patient(*person, measured, enrolled, last_seen, died))
    return result


def north(patient: Patient) -> dict[str, object]:
    """Return a row in the agreed form."""
    return {
        "patient_id": patient.number,
        "age": patient.age,
        "sex": "M" if patient.is_male else "F",
        "smoking": ("never", "former", "current")[patient.smoking],
        "creatinine": "" if patient.creatinine is None else f"{patient.creatinine:.2f}",
        "enrolled": patient.enrolled,
        "last_seen": patient.last_seen,
        "death": int(patient.died),
    }


def east(patient: Patient) -> dict[str, object]:
    """Return a row in German, with a decimal comma and creatinine in micromoles."""
    micromoles = patient.creatinine and f"{patient.creatinine * MICROMOLES_IN_MG_PER_DL:.1f}".replace(".", ",")
    return {
        "Versichertennummer": f"{patient.number:09}",
        "Alter": patient.age,
        "Geschlecht": "m" if patient.is_male else "w",
        "Rauchen": ("nie", "früher", "aktuell")[patient.smoking],
        "Kreatinin": micromoles or "k.A.",
        "Aufnahme": f"{patient.enrolled:%d.%m.%Y}",
        "Letzter Kontakt": f"{patient.last_seen:%d.%m.%Y}",
        "Verstorben": "ja" if patient.died else "nein",
    }


def south(patient: Patient) -> dict[str, object]:
    """Return a row in codes, with -99 for no value and the month before the day."""
    return {
        "MRN": patient.number,
        "AGE": patient.age,
        "SEX": 1 if patient.is_male else 2,
        "SMOKE": patient.smoking,
        "CREAT": -99 if patient.creatinine is None else f"{patient.creatinine:.1f}",
        "START": f"{patient.enrolled:%m/%d/%Y}",
        "END": f"{patient.last_seen:%m/%d/%Y}",
        "STATUS": 2 if patient.died else 1,
    }


def registry(everyone: list[Patient], random: np.random.Generator) -> list[dict[str, object]]:
    """Return a row for each patient who has had dialysis, and for some people from elsewhere."""
    odds = np.array([0.1 * (patient.creatinine or 1) ** 2 for patient in everyone])
    has_had_it = random.random(len(everyone)) < odds / (1 + odds)
    numbers = [patient.number for patient in compress(everyone, has_had_it)] + list(range(900_000, 900_800))
    return [{"patient_id": number, "kind": random.choice(["blood", "peritoneal"])} for number in numbers]


def write(name: str, rows: list[dict[str, object]], delimiter: str = ",") -> None:
    path = Path(f"{name}.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    print(f"Wrote {path}, with {len(rows):,} patients.")


def main() -> None:
    random = np.random.default_rng(0)
    everyone: list[Patient] = []
    for as_row, count, mean_age, delimiter in ((north, 2400, 63, ","), (east, 1700, 68, ";"), (south, 900, 65, ",")):
        own = patients(100_000 + len(everyone), count, mean_age, random)
        write(as_row.__name__, list(map(as_row, own)), delimiter)
        everyone += own
    write("dialysis", registry(everyone, random))


if __name__ == "__main__":
    main()
