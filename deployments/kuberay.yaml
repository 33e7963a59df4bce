# An autoscaling Ray cluster. Needs the KubeRay operator, 1.6 or later.
# kustomization.yaml includes it. To apply it alone, replace the image `vpp` with your own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vpp-s3 # of every pod that accesses the bucket; docs/clusters.md says how to give it a role
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: vpp
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token # KubeRay generates the token, in a secret with the cluster's name
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300

  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the head only schedules, because its loss stops every trial
    template:
      spec:
        containers:
          - name: head
            image: vpp
            resources:
              limits: { cpu: "2", memory: 8Gi }

  workerGroupSpecs:
    - groupName: cpu # matching and features
      replicas: 0
      minReplicas: 0
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: vpp-s3
          containers:
            - name: worker
              image: vpp
              envFrom:
                - configMapRef: { name: vpp-settings, optional: true }
                - secretRef: { name: vpp-s3-keys, optional: true }
              resources:
                limits: { cpu: "4", memory: 16Gi }

    - groupName: gpu # trials and prediction
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: vpp-s3
          containers:
            - name: worker
              image: vpp
              envFrom:
                - configMapRef: { name: vpp-settings, optional: true }
                - secretRef: { name: vpp-s3-keys, optional: true }
              resources:
                limits: { cpu: "4", memory: 24Gi, nvidia.com/gpu: "1" }
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
