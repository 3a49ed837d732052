"""What `norma.lang` offers."""

from .live.files import Files
from .live.http import Http
from .live.kernel import Kernel
from .live.people import Approve, Decline, Question
from .problems import Problem
from .program import Program, ProgramFailed

__all__ = [
    "Approve",
    "Decline",
    "Files",
    "Http",
    "Kernel",
    "Problem",
    "Program",
    "ProgramFailed",
    "Question",
]
