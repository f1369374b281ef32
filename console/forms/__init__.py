"""Everything that the console can do, each as a form that makes one call of the client."""

from . import answers, jobs, people, study, tables
from .base import Form

FORMS: dict[str, Form] = {form.name: form for module in (tables, answers, jobs, study, people) for form in module.FORMS}
