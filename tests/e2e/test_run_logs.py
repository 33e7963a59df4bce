"""A run's log, as the Prefect server receives it."""

from threading import Thread

from prefect import flow, get_client

from flows.launch import start_flow_services
from tasks.progress import logger
from tasks.run_context import open_run
from tasks.storage import resolve_storage_path
from tests.support.commands import wait_until


def test_log_from_thread_without_context_reaches_prefect(tmp_path, recwarn):
    @flow
    def log_from_thread():
        with open_run("test", resolve_storage_path(tmp_path), "cpu"):
            thread = Thread(target=logger.warning, args=("from a thread",))
            thread.start()
            thread.join()

    with (
        start_flow_services(prestart_ray=False) as wait_for_services,
        get_client(sync_client=True) as client,
    ):
        wait_for_services()
        run_id = log_from_thread(return_state=True).state_details.flow_run_id
        assert not [warning for warning in recwarn if "flow run id" in str(warning.message)]
        wait_until(
            lambda: (
                (run_id, "from a thread")
                in [(log.flow_run_id, log.message) for log in client.read_logs()]
            ),
            "the log record",
            30,
        )
