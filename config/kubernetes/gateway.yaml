apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice-gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      # They would add variables that begin with SLUICE_.
      enableServiceLinks: false
      # Above --shutdown-timeout-s and the pause before it.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: sluice
          command: [sluice, gateway, --http, "0.0.0.0:8000"]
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
                secretKeyRef: {name: sluice, key: gateway-kafka, optional: true}
            - name: SLUICE_REDIS
              valueFrom:
                secretKeyRef: {name: sluice, key: redis, optional: true}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          # Not /ready, which fails while there is no worker: the request that wakes one must get in.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port at once, so the Service first gets time to stop using it.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: sluice-gateway
spec:
  selector: {app.kubernetes.io/name: sluice-gateway}
  ports:
    - {name: http, port: 8000, targetPort: http}
