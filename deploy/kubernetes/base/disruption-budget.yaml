apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: firstseen
spec:
  maxUnavailable: 1
  # While Redis is down no pod is ready. That must not stop a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: firstseen
