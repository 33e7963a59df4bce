"""The entry points: the Prefect flows and the `vpp` command."""

import tasks  # noqa: F401  (disables telemetry before a flow's module imports Prefect)
