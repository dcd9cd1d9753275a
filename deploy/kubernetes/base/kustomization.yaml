apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, disruption-budget.yaml]

# The generated name holds a hash of the file, so a change to it rolls the pods.
configMapGenerator:
  - name: firstseen
    files: [pipeline.yaml]

images:
  - name: firstseen
    newName: registry.example.com/firstseen  # where you pushed the image
    newTag: 0.3.0
