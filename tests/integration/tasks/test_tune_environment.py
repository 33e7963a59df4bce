"""Ray puts an actor's `env_vars` on a command line, which other local users can read."""

from ray.tune.execution.class_cache import _ActorClassCache

from tasks.compute.ray_internals import patch_tune
from tasks.workers.trainable import TrialTrainable


def test_trial_actor_environment_holds_no_s3_key(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "secret-value")
    with patch_tune():
        actor_class = _ActorClassCache().get(TrialTrainable)
    variables = actor_class._default_options["runtime_env"]["env_vars"]
    assert variables and "secret-value" not in variables.values()
