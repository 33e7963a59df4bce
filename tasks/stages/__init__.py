"""One Prefect task for each stage. Each computes only the cache entries that are missing."""

from tasks.stages.assemble import assemble_ensemble, fetch_model, merge_runs
from tasks.stages.blend import predict_without_model, weight_blend
from tasks.stages.features import prepare_features
from tasks.stages.ingest import ingest_batch, ingest_inputs
from tasks.stages.match import match_inputs
from tasks.stages.predict import predict_batch, predict_inputs
from tasks.stages.publish import Ensemble, publish_results
from tasks.stages.search import plan_search, select_best_candidate
from tasks.stages.train import TrainingOptions, train_trials

__all__ = [
    "Ensemble",
    "TrainingOptions",
    "assemble_ensemble",
    "fetch_model",
    "ingest_batch",
    "ingest_inputs",
    "match_inputs",
    "merge_runs",
    "plan_search",
    "predict_batch",
    "predict_inputs",
    "predict_without_model",
    "prepare_features",
    "publish_results",
    "select_best_candidate",
    "train_trials",
    "weight_blend",
]
