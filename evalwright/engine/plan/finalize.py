"""The last step of planning any run: noting what its graders need, and what they will rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from evalwright.agents import parse_agent
from evalwright.core.errors import Refusal, some
from evalwright.core.notices import Notice, collect_warnings, pass_on, warn
from evalwright.core.settings import DerivedSettings, Settings
from evalwright.engine.library.frozen_graders import Grading
from evalwright.engine.plan.model_warnings import model_warnings, unpriced_models
from evalwright.graders import label_types
from evalwright.models.client import ModelEndpoint
from evalwright.models.families import family
from evalwright.storage import events, plans, runs, trial_results, trials
from evalwright.storage.held_out import count_look_at_held_out
from evalwright.storage.review import corrections
from evalwright.storage.runs import Run
from evalwright.storage.sqlite.transactions import Tx

_SKIPPED_SHOWN = 5


@dataclass
class _Judges:
    """The graders of a run that call a model."""

    single: set[str] = field(default_factory=set)
    """The names of those that judge one transcript."""
    pairwise: set[str] = field(default_factory=set)
    models: set[str] = field(default_factory=set)
    endpoints: list[ModelEndpoint] = field(default_factory=list)


async def finalize_plan(
    tx: Tx, run: Run, settings: Settings, warnings: Sequence[Notice], skipped: set[str]
) -> list[Notice]:
    """Store the run's derived settings and its warnings, and return those: the given ones, and this step's own."""
    with collect_warnings() as own_warnings:
        derived = await _derive_settings(tx, run, settings, skipped)
    # An agent and a judge with the same model get the same warning.
    all_warnings = list(dict.fromkeys([*warnings, *own_warnings]))
    await count_look_at_held_out(tx, run)
    await runs.finish_plan(tx, run, settings.with_derived(derived), all_warnings)
    await trial_results.recount(tx, run)
    await events.add(tx, run.id, [events.NewEvent("run_started")])
    return all_warnings


async def _derive_settings(tx: Tx, run: Run, settings: Settings, skipped: set[str]) -> DerivedSettings:
    judges = await _find_judges(tx, run)
    if judges.pairwise and not settings.has_baseline:
        how = "import it with other graders, then rescore" if run.type == "import" else "give"
        raise Refusal(f"the grader {some(judges.pairwise)} compares with a baseline: {how} baseline, or skip_judges")
    await _warn_of_judge_settings(settings, judges, skipped)
    if judges.models:
        pass_on(await model_warnings(judges.endpoints))
        await _warn_of_shared_family(tx, run, judges.models)
    if judges.pairwise and settings.stopping and run.type != "rescore":
        raise Refusal("until_decided compares pass rates, and a baseline has none under a pairwise grader")
    if judges.pairwise and settings.confirm and run.type != "rescore":
        raise Refusal(
            "confirm, which no_regressions needs, compares passes, and a baseline has none under a pairwise grader. "
            "Put that grader's tests in a run of their own, and gate it with min_win_rate."
        )
    applies_corrections = settings.corrections != "none"
    return DerivedSettings(
        judges=sorted(judges.single),
        pairwise=sorted(judges.pairwise),
        labels=await _label_graders(tx, run),
        clusters=await plans.count_clusters(tx, run),
        skipped=sorted(skipped),
        corrections_up_to=await corrections.last_id(tx) if applies_corrections else 0,
        ranked=applies_corrections and await corrections.any_items(tx, run),
    )


async def _find_judges(tx: Tx, run: Run) -> _Judges:
    judges = _Judges()
    for content in await plans.gradings_with_models(tx, run):
        for frozen, grader in Grading.load(content).graders:
            if not grader.calls_models:
                continue
            names = judges.pairwise if grader.needs_baseline else judges.single
            names.add(frozen.name)
            for endpoint in grader.endpoints():
                judges.endpoints.append(endpoint)
                judges.models.add(endpoint.model)
    return judges


async def _label_graders(tx: Tx, run: Run) -> list[str]:
    gradings = map(Grading.load, await plans.gradings_with(tx, run, label_types()))
    return sorted({frozen.name for grading in gradings for frozen, grader in grading.graders if grader.gives_labels})


async def _warn_of_judge_settings(settings: Settings, judges: _Judges, skipped: set[str]) -> None:
    if skipped:
        names = some(sorted(skipped), _SKIPPED_SHOWN)
        warn(
            "judges_skipped",
            f"The graders that call a model were skipped: {names}. A trial that passed was not checked by them.",
        )
    if settings.judge_model and settings.judge_model not in judges.models and not skipped:
        warn("judge_model_unused", "judge_model changes nothing, because no test has a judge that uses a single model.")
    if not settings.max_cost_usd:
        return
    for model in await to_thread.run_sync(unpriced_models, judges.endpoints):
        warn("budget_not_enforced", f"The budget cannot be enforced: the judge {model} is not in the price table.")


async def _warn_of_shared_family(tx: Tx, run: Run, judge_models: set[str]) -> None:
    agent_models = set(await trials.reported_models(tx, run))
    for variant in await runs.variants(tx, run):
        if variant.spec:
            agent_models.update(part.known_model() or "" for part in parse_agent(variant.spec).leaves())
    judge_families = {family(model) for model in judge_models}
    agent_families = {family(model) for model in agent_models if model}
    if names := sorted(name for name in judge_families & agent_families if name):
        warn(
            "judge_same_family",
            f"The judge and the agent are of one model family ({some(names)}). Models tend to favour their own "
            "family's answers, so the scores may be too high.",
        )
