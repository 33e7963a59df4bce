# `vpp up` registers these deployments. On another server: prefect --no-prompt deploy --all
name: vpp

# Workers import the flows from the installed package, so there is nothing to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "."

deployments:
  - name: train-ensemble
    entrypoint: flows.train_ensemble.train_ensemble
    work_pool: &pool
      name: vpp
    parameters:
      data: null

  - name: build-features
    entrypoint: flows.build_features.build_features
    work_pool: *pool
    parameters:
      data: null
    schedules:
      # Paused by default, because the flow fails without `data`.
      - slug: nightly
        cron: "0 2 * * *"
        active: false

  - name: predict-batch
    entrypoint: flows.predict_batch.predict_batch
    work_pool: *pool

  - name: blend-runs
    entrypoint: flows.blend_runs.blend_runs
    work_pool: *pool
