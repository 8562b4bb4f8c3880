apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-worker
spec:
  # KEDA sets the replicas. A rollout needs no spare GPU: jobs wait in Kafka meanwhile.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      # As process 1, the worker would ignore SIGTERM while it downloads and loads its model.
      shareProcessNamespace: true
      # They would add variables that begin with SLUICE_.
      enableServiceLinks: false
      # Above --shutdown-timeout-s.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: sluice
          command: [sluice-worker, --http, "0.0.0.0:8000"]
          ports:
            - {name: http, containerPort: 8000}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: sluice}
          env:
            - name: SLUICE_API_KEY
              valueFrom:
                secretKeyRef: {name: sluice, key: api-key}
            - name: SLUICE_KAFKA
              valueFrom:
                secretKeyRef: {name: sluice, key: worker-kafka, optional: true}
            - name: SLUICE_REDIS
              valueFrom:
                secretKeyRef: {name: sluice, key: redis, optional: true}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: sluice, key: hf-token, optional: true}
            - name: SLUICE_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            # With the GPU image, add nvidia.com/gpu: 1, and take SLUICE_KV_CACHE_MIB away.
            limits: {memory: 4Gi}
          # Half an hour, to download the model.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: models, mountPath: /models}
      volumes:
        # A ReadWriteMany claim here saves each new pod the download.
        - name: models
          emptyDir: {}
