apiVersion: v1
kind: Service
metadata:
  name: vpp-prefect
spec:
  selector: { app: vpp-prefect }
  ports: [{ port: 4200 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vpp-prefect
spec:
  strategy: { type: Recreate } # two servers would both migrate the database and schedule runs
  selector:
    matchLabels: { app: vpp-prefect }
  template:
    metadata:
      labels: { app: vpp-prefect }
    spec:
      containers:
        - name: prefect
          image: vpp
          command: [prefect, server, start, --host, 0.0.0.0]
          env:
            - name: VPP_PASSWORD
              valueFrom:
                secretKeyRef: { name: vpp-password, key: password }
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              value: postgresql+asyncpg://vpp:$(VPP_PASSWORD)@vpp-postgres/prefect
            - name: PREFECT_SERVER_API_AUTH_STRING
              value: vpp:$(VPP_PASSWORD)
            - name: PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS
              value: http://127.0.0.1:4200,http://localhost:4200
            - { name: PREFECT_SERVER_UI_API_URL, value: /api }
            - { name: PREFECT_SERVER_UI_STATIC_DIRECTORY, value: /tmp/prefect-ui }
          readinessProbe:
            httpGet: { path: /api/health, port: 4200 }
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 1Gi }
