# The base, scraped by the Prometheus Operator and scaled by KEDA. Both must be installed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../base, pod-monitor.yaml, scaled-object.yaml]

patches:
  # Or each `apply` would undo the autoscaler's choice.
  - target: {kind: Deployment, name: firstseen}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
