# kubectl apply -k infra. Postgres, RabbitMQ, KEDA and the secrets are yours: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mailferry
resources:
  - kubernetes/pools.yaml
  - kubernetes/scaling.yaml
patches:
  - path: kubernetes/every-pool.yaml
    target: { kind: Deployment }
configMapGenerator:  # its name follows its content, so a change rolls the pools
  - name: mailferry
    files: [mailferry.toml]
images:
  - name: mailferry
    newName: mailferry
    newTag: 0.1.0
