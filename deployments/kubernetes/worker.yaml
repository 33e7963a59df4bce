# The Prefect worker, whose child processes are the runs' drivers, and the service that resumes them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vpp-worker
spec:
  selector:
    matchLabels: { app: vpp-worker }
  template:
    metadata:
      labels: { app: vpp-worker }
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      serviceAccountName: vpp-s3
      initContainers:
        # Kubernetes restarts this container until Prefect's server is ready.
        - name: deploy
          image: vpp
          command:
            - sh
            - -c
            - >-
              prefect work-pool create vpp --type process --overwrite
              && prefect --no-prompt deploy --all --prefect-file /opt/vpp/prefect.yaml
          env:
            - &password
              name: VPP_PASSWORD
              valueFrom:
                secretKeyRef: { name: vpp-password, key: password }
            - &prefect-url { name: PREFECT_API_URL, value: "http://vpp-prefect:4200/api" }
            - &prefect-login { name: PREFECT_API_AUTH_STRING, value: "vpp:$(VPP_PASSWORD)" }
      containers:
        - name: worker
          image: vpp
          command: [prefect, worker, start, --pool, vpp, --install-policy, never]
          envFrom:
            - configMapRef: { name: vpp-settings }
            - secretRef: { name: vpp-s3-keys, optional: true }
          env:
            - *password
            - *prefect-url
            - *prefect-login
            - { name: PREFECT_UI_URL, value: "http://127.0.0.1:4200" } # for links, as port-forwarded
            - { name: MLFLOW_TRACKING_URI, value: "http://vpp-mlflow:5000" }
            - &ray-address { name: RAY_ADDRESS, value: "ray://vpp-head-svc:10001" }
            - { name: RAY_AUTH_MODE, value: token }
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: { name: vpp, key: auth_token } # KubeRay creates this secret
          resources:
            requests: { cpu: "2", memory: 8Gi }

        - name: recovery
          image: vpp
          command: [python, -m, flows.recovery]
          env: [*password, *prefect-url, *prefect-login, *ray-address]
          resources:
            requests: { cpu: 50m, memory: 256Mi }
