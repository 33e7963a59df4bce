apiVersion: v1
kind: Service
metadata:
  name: vpp-mlflow # with the name `mlflow`, Kubernetes would set MLFLOW_PORT to a URL
spec:
  selector: { app: vpp-mlflow }
  ports: [{ port: 5000 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vpp-mlflow
spec:
  selector:
    matchLabels: { app: vpp-mlflow }
  template:
    metadata:
      labels: { app: vpp-mlflow }
    spec:
      serviceAccountName: vpp-s3
      containers:
        - name: mlflow
          image: vpp
          command:
            - mlflow
            - server
            - --host=0.0.0.0
            - --workers=2
            - --allowed-hosts=vpp-mlflow:5000,localhost:5000,127.0.0.1:5000
          envFrom:
            - configMapRef: { name: vpp-settings }
            - secretRef: { name: vpp-s3-keys, optional: true }
          env:
            - name: VPP_PASSWORD
              valueFrom:
                secretKeyRef: { name: vpp-password, key: password }
            - name: MLFLOW_BACKEND_STORE_URI
              value: postgresql+psycopg2://vpp:$(VPP_PASSWORD)@vpp-postgres/mlflow
            - { name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false" }
          readinessProbe:
            httpGet: { path: /health, port: 5000 }
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 2Gi }
