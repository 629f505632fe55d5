"""All that a package needs in order to add a grader type or an agent kind. These names are public.

A package names its classes in the entry-point groups `evalwright.graders` and `evalwright.agents`.
docs/guide/plugins.md has a whole example.
"""

from evalwright.agents.base import Agent, Attempt
from evalwright.agents.plugins import record_answer
from evalwright.core.cases import Case, TestSpec
from evalwright.core.errors import Refusal
from evalwright.core.spec import Spec
from evalwright.core.transcript import Transcript
from evalwright.graders.base import CannotGrade, Context, Finding, Grader, ValueGrader
from evalwright.host.checkout import Checkout
from evalwright.host.project import Project
from evalwright.models.calls import AgentFault

__all__ = [
    "Agent",
    "AgentFault",
    "Attempt",
    "CannotGrade",
    "Case",
    "Checkout",
    "Context",
    "Finding",
    "Grader",
    "Project",
    "Refusal",
    "Spec",
    "TestSpec",
    "Transcript",
    "ValueGrader",
    "record_answer",
]
