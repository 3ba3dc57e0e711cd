# What sets each pool apart. The parser and the writer have no `replicas`, because KEDA owns that.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailferry-poller
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: poller }
  template:
    metadata:
      labels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: poller }
    spec:
      containers:
        - name: worker
          args: [worker, poller]
          envFrom:
            - secretRef: { name: mailferry-mailboxes }
          resources:
            requests: { cpu: "250m", memory: 256Mi }
            limits: { cpu: "1", memory: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailferry-parser
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: parser }
  template:
    metadata:
      labels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: parser }
    spec:
      containers:
        - name: worker
          args: [worker, parser]
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { cpu: "2", memory: 4Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailferry-writer
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: writer }
  template:
    metadata:
      labels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: writer }
    spec:
      containers:
        - name: worker
          args: [worker, writer]
          envFrom:
            - secretRef: { name: mailferry-writers, optional: true }
          resources:
            requests: { cpu: "250m", memory: 256Mi }
            limits: { cpu: "1", memory: 2Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailferry-acknowledger
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: acknowledger }
  template:
    metadata:
      labels: { app.kubernetes.io/name: mailferry, app.kubernetes.io/component: acknowledger }
    spec:
      containers:
        - name: worker
          args: [worker, acknowledger]
          envFrom:
            - secretRef: { name: mailferry-mailboxes }
          resources:
            requests: { cpu: "100m", memory: 128Mi }
            limits: { cpu: "1", memory: 512Mi }
