"""How runs use the cluster's nodes, GPUs and S3 store."""

from pathlib import Path

from tests.support.commands import TINY_RUN


def test_two_nodes_with_s3_reproduce_single_node_local_submission(
    cluster, two_node_run, reference_submission, minio
):
    run = two_node_run
    assert minio.read_object(run.json["submission"]) == reference_submission
    assert "match: shared by 2 nodes" in run.stderr
    tags = [trial.data.tags for trial in cluster.list_trials(run.json)]
    assert {tag["node"] for tag in tags} == {cluster.head.id, cluster.worker_node.id}
    # The GPUs are logical: Ray assigns them, and torch then finds no device.
    assert {(tag["gpu_share"], tag["device"]) for tag in tags} == {("0.25", "cpu")}
    assert run.stderr.count("runs on the CPU") == 2
    assert run.json["device"] == "cpu"
    assert "2 of 2 trials ran on the CPU" in run.json["warnings"][0]


def test_device_gpu_fails_when_torch_cannot_use_assigned_gpu(cluster, small_data, shared_bucket):
    arguments = ["--data", small_data, *TINY_RUN, "--store", f"{shared_bucket}/vpp"]
    run = cluster.shell.invoke_vpp("run", *arguments, "--device", "gpu", exit_code=1)
    assert "device is 'gpu', but torch" in run.stderr


def test_run_rejects_store_invisible_to_worker_node(cluster, small_data, tmp_path):
    run = cluster.shell.invoke_vpp("run", "--data", small_data, "--store", tmp_path, exit_code=2)
    assert str(tmp_path) in run.stderr and "s3://" in run.stderr


def test_s3_secret_appears_in_no_output_or_file(cluster, two_node_run, shared_bucket, minio):
    keys = minio.list_keys(shared_bucket)
    contents = [minio.read_object(f"{shared_bucket}/{key}") for key in keys]
    for directory in (cluster.shell.home, cluster.server_home, cluster.session_root):
        contents += [path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()]
    assert not any(minio.secret.encode() in content for content in contents)
    assert minio.secret not in two_node_run.stdout + two_node_run.stderr


def test_ray_client_driver_with_sqlite_mlflow_runs_recipe_without_matcher(
    cluster, small_data, store
):
    laptop = cluster.shell.with_variables(
        RAY_ADDRESS=cluster.client_address, MLFLOW_TRACKING_URI=""
    )
    arguments = ["--data", small_data, *TINY_RUN, "--no-match", "--set", "final_fit=true"]
    run = laptop.run_vpp("run", *arguments, "--store", store, "--json")
    assert run.json["trials_trained"] == 3
    assert run.json["mlflow_tracking_uri"].startswith("sqlite:")
    assert run.json["matched_share"] == run.json["test_matched_share"] == 0
    assert "match:" not in run.stderr
