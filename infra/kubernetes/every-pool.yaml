# Laid over each Deployment in pools.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pool
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named mailferry-* would set MAILFERRY_* variables
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: mailferry
          env:
            - name: MAILFERRY_POSTGRES_URL
              valueFrom: { secretKeyRef: { name: mailferry-services, key: MAILFERRY_POSTGRES_URL } }
            - name: MAILFERRY_AMQP_URL
              valueFrom: { secretKeyRef: { name: mailferry-services, key: MAILFERRY_AMQP_URL } }
            - { name: MAILFERRY_HEALTH_HOST, value: 0.0.0.0 }
            - { name: MAILFERRY_HEALTH_PORT, value: "8080" }
            - { name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0 }
            - { name: OTEL_EXPORTER_PROMETHEUS_PORT, value: "8080" }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /livez, port: http }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /livez, port: http }
            periodSeconds: 15
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: configuration, mountPath: /etc/mailferry, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: configuration, configMap: { name: mailferry } }
        - { name: scratch, emptyDir: { sizeLimit: 2Gi } }
