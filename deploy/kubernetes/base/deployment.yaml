apiVersion: apps/v1
kind: Deployment
metadata:
  name: firstseen
  labels:
    app.kubernetes.io/name: firstseen
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: firstseen
  strategy:
    # A pod with other settings is ready once it has checked them, and takes over when the last old pod has gone.
    # One whose settings would not work exits, which stops the rollout and not the pipeline.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: firstseen
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # `run` gives its workers 25 to finish their batches
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: firstseen
      containers:
        - name: firstseen
          image: firstseen
          args: [run, --metrics, "0.0.0.0:9464", --log-format, json]
          env:
            # As a variable, the file also reaches `kubectl exec deployment/firstseen -- firstseen status`.
            - {name: FIRSTSEEN_CONFIG, value: /etc/firstseen/pipeline.yaml}
          envFrom:
            - secretRef: {name: firstseen}
          ports:
            - {name: metrics, containerPort: 9464}
          # The port opens before any server is asked, so this need not allow for a warm-up or a restore.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # No CPU limit: a throttled worker holds its transaction open, and with it the output's readers.
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/firstseen, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: firstseen}
        # For the index of claims that do not fit in Redis.
        - name: scratch
          emptyDir: {}
