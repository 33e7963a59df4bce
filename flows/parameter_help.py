"""The help text of each parameter, for the command line's options and the flows' Prefect forms."""

_SHARED_HELP = {
    "train": "Training breaths, with pressures: a path or an s3:// URI.",
    "test": "Test breaths to predict.",
    "data": "A directory or zip archive that holds both files.",
    "demo": "Run on simulated breaths instead of files.",
    "recipe": "A recipe file, or a built-in recipe's name; see `vpp recipes`.",
    "set": "Override recipe keys or hyperparameters, such as learning_rate.",
    "folds": "Override the number of cross-validation folds.",
    "seeds": "Override the number of seeds.",
    "epochs": "Override every network's number of epochs.",
    "no_match": "Disable the PID matcher in every stage.",
    "store": "The directory or s3:// URI of runs and caches. "
    "Default: $VPP_STORE, or $VPP_HOME/store.",
    "device": "auto uses GPUs if there are any; gpu requires them.",
    "model": "A run's name, `latest`, a models:/ URI or a model directory. "
    "Default: the registered champion.",
    "trust_code": "Execute the Python code in a model from outside your store and registry.",
    "details": "Also write method (empty where unmatched), and lower and upper: "
    "a 90% prediction interval.",
    "force": "Replace an existing output that is read-only or holds other data.",
}

# Parameters that only one flow has, or that have another meaning there.
_HELP_BY_FLOW = {
    "train_ensemble": {
        "test": "Test breaths to predict. Without them, the run writes no submission.",
        "holdout": "Breaths with pressures, which are scored and never trained on.",
    },
    "blend_runs": {
        "runs": "Names of runs that were trained on the same breaths.",
        "weights": "One weight for each run and then each external, in order. "
        "Default: equal weights.",
        "external": "Predictions made elsewhere, as two files of id,pressure: out-of-fold for the "
        "training breaths, and for the test breaths. The blend then has no servable model.",
        "external_columns": "The prediction column of the external files that have it. "
        "Default: pressure.",
        "fit_weights": "Fit the weights to the out-of-fold MAE, and report a cross-fitted MAE.",
        "test": "Test breaths to predict. Default: the runs' own.",
    },
    "predict_batch": {
        "file": "Breaths to predict: a path or an s3:// URI.",
        "out": "The output file. Default: a new directory under batches/ in the store.",
    },
    "tune_recipe": {
        "search": "For each hyperparameter, a list of values or, with samples, a range LOW..HIGH.",
        "samples": "The number of random combinations to try. Default: the full grid.",
        "out": "The output file for the best recipe.",
        "test": "Test breaths, for recipes that train on their matches as pseudo-labels.",
    },
}


def get_parameter_help(parameter: str, flow_name: str = "") -> str:
    """Return the help text of `parameter`, as the flow function `flow_name` uses it."""
    return (_SHARED_HELP | _HELP_BY_FLOW.get(flow_name, {}))[parameter]
