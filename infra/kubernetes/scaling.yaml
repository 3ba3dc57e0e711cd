# A message is a whole batch, and back-pressure allows a reader only a few, so the targets are small.
# Neither pool goes to zero: mail would wait for a pod to start.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: mailferry-broker
spec:
  secretTargetRef:
    - { parameter: host, name: mailferry-services, key: MAILFERRY_AMQP_URL }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailferry-parser
spec:
  scaleTargetRef: { name: mailferry-parser }
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: rabbitmq
      metadata: { protocol: amqp, queueName: mailferry.parser, mode: QueueLength, value: "2" }
      authenticationRef: { name: mailferry-broker }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mailferry-writer
spec:
  scaleTargetRef: { name: mailferry-writer }
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: rabbitmq
      metadata: { protocol: amqp, queueName: mailferry.writer, mode: QueueLength, value: "2" }
      authenticationRef: { name: mailferry-broker }
