"""The page of `tl.report`: what to run for a design, what may be concluded, and how it is shown."""

from ._analysis import MODEL, Tools, analyse
from ._design import Design
from ._inputs import checked_path, working_copy
from ._page import render
from ._programs import ProgramTools, program_page
from ._verdict import Verdict
