"""The pipeline's stages, and the only code that uses Ray, MLflow or the store."""

from tasks.bootstrap import LIBRARY_DEFAULTS, set_environment_defaults

# Prefect and MLflow read their telemetry switches on import. Python runs this file before any
# module of the package, in drivers, servers and Ray workers alike.
set_environment_defaults(LIBRARY_DEFAULTS)
