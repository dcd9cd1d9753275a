apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: firstseen
spec:
  scaleTargetRef: {name: firstseen}
  minReplicaCount: 2
  maxReplicaCount: 6  # workers beyond the input's partitions would be idle
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change is a rebalance, so ignore short bursts.
        scaleUp: {stabilizationWindowSeconds: 60}
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # More pods cure no outage and shorten no restore. Then the answer is empty, which KEDA takes as an error,
        # and the number of pods stays.
        query: >
          sum(max by (topic, partition) (firstseen_lag_offsets{pipeline="orders"}))
          unless sum(firstseen_workers{pipeline="orders", state=~"waiting|restoring"}) > 0
        ignoreNullValues: "false"
        threshold: "200000"  # offsets of lag a pod
