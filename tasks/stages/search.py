"""Plan the trials of a hyperparameter search, and select its best candidate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tasks.run_context import RunContext, define_stage
from tasks.runs.inputs import RunInputs
from tasks.runs.search_ranking import SearchResult, TrialCurve, rank_candidates
from tasks.runs.search_space import Candidate
from tasks.stages.features import prepare_features
from tasks.storage import StoragePath
from tasks.workers.trial import TrialJob
from vpp.evaluation.run_record import TrialRecord
from vpp.recipes import dump_recipe
from vpp.training.gpu_sizing import size_for_gpu

_MAX_BASE_NAME_LENGTH = 58  # a recipe's name has at most 64 characters, "-tuned" included


class SearchPlan(NamedTuple):
    candidates: Sequence[Candidate]
    jobs: list[TrialJob]  # deduplicated: candidates can share a job
    job_keys: list[list[str]]  # for each candidate, the cache keys of its jobs


def plan_search(run: RunContext, inputs: RunInputs, candidates: Sequence[Candidate]) -> SearchPlan:
    """Run the features stage, and return the first fold's jobs for all of `candidates`."""
    recipes = [
        size_for_gpu(candidate.recipe, inputs.train.breath_count, run.cluster.will_use_gpus)
        for candidate in candidates
    ]
    jobs_by_candidate = prepare_features(run, inputs, recipes)
    jobs_by_key: dict[str, TrialJob] = {}
    job_keys = []
    for number, jobs in enumerate(jobs_by_candidate, 1):
        first_fold_jobs = [job for job in jobs if job.trial.fold == 0]
        job_keys.append([job.output.key for job in first_fold_jobs])
        for job in first_fold_jobs:
            jobs_by_key.setdefault(job.output.key, _prefix_names(job, f"try{number}-"))
    return SearchPlan(candidates, list(jobs_by_key.values()), job_keys)


def _prefix_names(job: TrialJob, prefix: str) -> TrialJob:
    pretraining = job.pretraining and _prefix_names(job.pretraining, prefix)
    return replace(job, name=prefix + job.name, pretraining=pretraining)


@define_stage("choose")
def select_best_candidate(
    run: RunContext, plan: SearchPlan, records: Sequence[TrialRecord], output_file: StoragePath
) -> SearchResult:
    """Write the best candidate's recipe to `output_file` and MLflow, and return the ranking.

    `records` has one entry for each of `plan.jobs`.
    """
    curves_by_key = {
        job.output.key: TrialCurve(record.curves["validation_mae"], job.trial.epochs)
        for job, record in zip(plan.jobs, records, strict=True)
    }
    curves = [[curves_by_key[key] for key in keys] for keys in plan.job_keys]
    ranking = rank_candidates(plan.candidates, curves)
    best_candidate, best_score = ranking[0]

    name = f"{best_candidate.recipe.name[:_MAX_BASE_NAME_LENGTH]}-tuned"
    output_directory = str(output_file).rpartition("/")[0] or "/"
    recipe_yaml = dump_recipe(
        best_candidate.recipe.model_copy(update={"name": name}), output_directory
    )
    output_file.write_text(recipe_yaml)
    run.tracker.log_results(best_score.settings, {"validation_mae": best_score.validation_mae})
    run.tracker.client.log_text(run.tracker.run.run_id, recipe_yaml, "recipe.yaml")
    return SearchResult(recipe=str(output_file), ranking=[score for _, score in ranking])
