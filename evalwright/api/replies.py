"""The types of the replies. Written by `make generate` from the operations' declarations."""

from evalwright.tools.files.export import ExportReply
from evalwright.tools.files.import_run import ImportRunReply
from evalwright.tools.files.import_tests import ImportedTests
from evalwright.tools.library.check_setup import SetupReply
from evalwright.tools.library.definitions import ArchiveReply, DefinitionList, SavedReply
from evalwright.tools.library.describe import Description
from evalwright.tools.library.load_config import Loaded
from evalwright.tools.library.tests import Linked, SavedTests, TestList, Unlinked
from evalwright.tools.release.analyze_run import AnalysisReply
from evalwright.tools.release.check_gate import Gate
from evalwright.tools.release.compare_runs import Comparison
from evalwright.tools.release.pin_version import Pinned
from evalwright.tools.review.calibrate_judge import CalibrationReply
from evalwright.tools.review.correct import CorrectReply
from evalwright.tools.review.list_failures import FailureList
from evalwright.tools.review.promote import PromotedReply
from evalwright.tools.run.get_trial import TrialReply
from evalwright.tools.run.list_runs import RunList
from evalwright.tools.run.reply.schema import RunReply
from evalwright.tools.run.start import StartReply
from evalwright.tools.run.start_batch import BatchReply

__all__ = [
    "AnalysisReply",
    "ArchiveReply",
    "BatchReply",
    "CalibrationReply",
    "Comparison",
    "CorrectReply",
    "DefinitionList",
    "Description",
    "ExportReply",
    "FailureList",
    "Gate",
    "ImportRunReply",
    "ImportedTests",
    "Linked",
    "Loaded",
    "Pinned",
    "PromotedReply",
    "RunList",
    "RunReply",
    "SavedReply",
    "SavedTests",
    "SetupReply",
    "StartReply",
    "TestList",
    "TrialReply",
    "Unlinked",
]
