# The databases of Prefect and MLflow.
apiVersion: v1
kind: ConfigMap
metadata:
  name: vpp-postgres
data:
  databases.sql: |
    CREATE DATABASE prefect;
    CREATE DATABASE mlflow;
---
apiVersion: v1
kind: Service
metadata:
  name: vpp-postgres
spec:
  clusterIP: None
  selector: { app: vpp-postgres }
  ports: [{ port: 5432 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: vpp-postgres
spec:
  serviceName: vpp-postgres
  selector:
    matchLabels: { app: vpp-postgres }
  template:
    metadata:
      labels: { app: vpp-postgres }
    spec:
      containers:
        - name: postgres
          image: postgres:17
          env:
            - { name: POSTGRES_USER, value: vpp }
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: { name: vpp-password, key: password }
            # A subdirectory, because initdb rejects a volume's root, which holds lost+found.
            - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, vpp]
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql/data }
            - { name: databases, mountPath: /docker-entrypoint-initdb.d }
      volumes:
        - name: databases
          configMap: { name: vpp-postgres }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
