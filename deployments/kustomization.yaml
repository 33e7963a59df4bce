# The whole stack on Kubernetes. Set the values in upper case, then follow docs/clusters.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

images:
  - { name: vpp, newName: REGISTRY/vpp, newTag: TAG }

configMapGenerator:
  - name: vpp-settings
    literals:
      - VPP_STORE=s3://BUCKET/vpp
      - MLFLOW_ARTIFACTS_DESTINATION=s3://BUCKET/mlflow
      - AWS_DEFAULT_REGION=REGION
    options:
      disableNameSuffixHash: true # Kustomize would not update the name inside the RayCluster

resources:
  - kuberay.yaml
  - kubernetes/mlflow.yaml
  - kubernetes/network-policy.yaml
  - kubernetes/postgres.yaml
  - kubernetes/prefect.yaml
  - kubernetes/worker.yaml
