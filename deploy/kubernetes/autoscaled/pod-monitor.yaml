# Pods are scraped directly, ready or not: their metrics matter most while they wait.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: firstseen
spec:
  jobLabel: app.kubernetes.io/name  # the alerts expect job="firstseen"
  selector:
    matchLabels:
      app.kubernetes.io/name: firstseen
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
