# MLflow has no password here, so only the worker may connect. `kubectl port-forward` still works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vpp-mlflow
spec:
  podSelector:
    matchLabels: { app: vpp-mlflow }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: vpp-worker }
